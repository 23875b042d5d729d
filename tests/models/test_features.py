"""The shortlist and its features, on a case small enough to work out."""

import numpy as np
import pytest

from sessionrank_models.arrays import Ragged
from sessionrank_models.recommend.baselines import PopularityConfig
from sessionrank_models.recommend.content import Content
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.marks import Signals
from sessionrank_models.recommend.prefixes import Prefixes
from sessionrank_models.recommend.recommender import Recommender
from sessionrank_models.recommend.walks import LINKS, ItemGraph
from sessionrank_models.rerank.config import ShortlistConfig
from support import random_sessions


def shortlist(past, prefixes, items, marks=None, content=None, signals=None, **sizes):
    rows = Ragged.from_rows(past)
    counts, sizes = np.bincount(rows.values, minlength=items), ShortlistConfig(**{"from_walks": 0} | sizes)
    model = Recommender(PopularityConfig(), counts, SessionIndex(rows, items), None, sizes)
    model.content, model.signals = content, signals or Signals()
    ((_, ranking),) = model.chunks(Prefixes.whole(Ragged.from_rows(prefixes), marks))
    return ranking.shortlist


def test_candidates_come_from_the_model_the_neighbours_and_the_session():
    past = [[0, 0, 0, 0, 0], [1, 2, 3], [3, 1, 2], [4, 5]]
    found = shortlist(past, [[6, 6, 1]], 7, from_model=1, from_knn=3, from_session=5)
    assert found.items[0].tolist() == [0, 1, 2, 3, 6]
    in_session, clicks, recency = found.lists().features[:, 6:9].T
    assert (in_session.tolist(), clicks.tolist()) == ([0, 1, 0, 0, 1], [0, 1, 0, 0, 2])
    assert recency == pytest.approx([0, 1, 0, 0, 0.5**0.5])
    directly_after, after, before, together = found.lists().features[:, -10:-6].T ** 2 * (2 + 5)
    assert directly_after == pytest.approx([0, 0, 2, 0, 0])
    assert after == pytest.approx([0, 0, 2, 0.5, 0])
    assert before == pytest.approx([0, 0, 0, 1, 0])
    assert together == pytest.approx([0, 0, 2, 2, 0])


def test_features_do_not_depend_on_the_other_prefixes():
    past, prefixes = random_sessions(0, 200, 40), random_sessions(1, 30, 40)
    together = shortlist(past, prefixes, 40, from_model=5, from_knn=5, from_walks=5)
    alone = [
        shortlist(past, [prefix], 40, from_model=5, from_knn=5, from_walks=5).lists().features for prefix in prefixes
    ]
    assert np.isfinite(together.lists().features).all()
    assert (together.lists().features == np.concatenate(alone)).all()


def test_categories_and_text_give_candidates_that_never_met_the_session():
    """Items 0, 1 and 2 share a category, and the cold item 4 has nearly the text of 0."""
    tags, text = Ragged.from_rows([[0], [0], [0], [1], []]), np.float32([[1, 0], [0, 1], [0, 1], [0, 1], [0.8, 0.6]])
    content = Content(tags, np.ones(4, np.float32), np.zeros(2, np.int32), 1, text)
    past = [[1, 3], [3, 3], [2, 3], [2, 3]]
    found = shortlist(past, [[0]], 5, content=content, from_model=1, from_knn=0, from_categories=1, from_text=2)
    assert found.items[0].tolist() == [3, 0, 2, 4]
    assert found.columns["column 1 as the last click"].tolist() == [0, 1, 1, 0]
    assert found.columns["text last"] == pytest.approx([0, 0, 0, 0.8])
    assert found.columns["cold"].tolist() == [0, 1, 0, 1]


def test_event_types_times_and_earlier_sessions_are_features():
    """Item 1 was bought in an earlier session. Now 2 is viewed, and 9 seconds later 3 is put in the cart."""
    signals = Signals(events=("view", "cart", "buy"), use_events=True, use_times=True, use_history=True)
    marks = signals.marks(np.array([0, 3]), np.array([3, 1, 2]), np.array([0, 90, 99]) * 1000, np.array([1, 0, 0]))
    found = shortlist([[0, 0]], [[1, 2, 3]], 4, marks, signals=signals, from_model=1, from_knn=0)
    assert found.items[0].tolist() == [0, 1, 2, 3]
    expected = {
        "buy: had it earlier": [0, 1, 0, 0],
        "only in earlier sessions": [0, 1, 0, 0],
        "view: had it": [0, 0, 1, 0],
        "cart: just had it": [0, 0, 0, 1],
        "seconds since its click": np.log1p([0, 99, 9, 0]),
        "seconds spent on it": np.log1p([0, 90, 9, 0]),
    }
    assert all(found.columns[name] == pytest.approx(values) for name, values in expected.items())


def test_walks_equal_products_of_the_matrix_of_links():
    past, prefixes = random_sessions(0, 400, 60), [list(dict.fromkeys(row)) for row in random_sessions(1, 9, 61)]
    holds = np.array([np.isin(range(61), session) for session in past], float)
    weights = (1 + 2 * np.linspace(0, 1, len(past)) ** 4) / np.sqrt(holds.sum(1))
    links = (holds.T * weights) @ holds * (1 - np.eye(61)) * (holds.sum(0) + 3) ** -0.3
    links *= links >= np.sort(links)[:, [-LINKS]]
    links /= links.sum(1, keepdims=True).clip(1e-9)
    reached, chances = ItemGraph.of(SessionIndex(Ragged.from_rows(past), 61)).walk(Ragged.from_rows(prefixes))
    for row, prefix in enumerate(prefixes):
        start, found, fade = np.zeros(61), np.zeros((61, 2)), 0.75 ** np.arange(len(prefix))[::-1]
        start[prefix], found[reached[row]] = 0.5 / len(prefix) + 0.5 * fade / fade.sum(), chances[reached.rows == row]
        assert pytest.approx(np.array([start @ links, start @ links @ links]), abs=1e-6) == found.T
