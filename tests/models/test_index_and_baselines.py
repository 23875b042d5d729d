"""The compiled loops against plain Python."""

import math
from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sessionrank_models.arrays import Ragged
from sessionrank_models.recommend import catalogue
from sessionrank_models.recommend.baselines import SessionKnnConfig
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.prefixes import Examples, Prefixes
from sessionrank_models.recommend.recommender import Recommender

ITEMS = 12
session = st.lists(st.integers(0, ITEMS - 1), min_size=1, max_size=8)
sessions = st.lists(session, min_size=1, max_size=15)


def recommender(past, **settings):
    rows = Ragged.from_rows(past)
    counts = np.bincount(rows.values, minlength=ITEMS)
    return Recommender(SessionKnnConfig(**settings), counts, SessionIndex(rows, ITEMS), None)


def whole(*rows):
    return Prefixes.whole(Ragged.from_rows(rows))


@given(st.lists(st.lists(st.integers(-1, 5), max_size=6), max_size=6), st.integers(1, 3))
def test_every_later_click_is_an_example_and_unknown_items_leave_its_prefix(rows, first):
    examples = Examples.of(Ragged.from_rows(rows), first)
    prefixes = examples.prefixes.rows()
    found = [(prefixes[n].tolist(), examples.targets[n], examples.position[n]) for n in range(len(examples))]
    assert found == [([i for i in row[:at] if i >= 0], row[at], at) for row in rows for at in range(first, len(row))]


@given(sessions)
def test_neighbours_are_the_best_by_jaccard_and_never_the_own_session(past):
    examples = Examples.of(Ragged.from_rows(past))
    found, overlaps = SessionIndex(Ragged.from_rows(past), ITEMS).neighbours(
        examples.prefixes, 3, 100, examples.session
    )
    for row, (own, end) in enumerate(zip(examples.session, examples.position, strict=True)):
        prefix = set(past[own][:end])
        ranked = sorted(
            ((len(prefix & set(other)) / len(prefix | set(other)), n) for n, other in enumerate(past) if n != own),
            reverse=True,
        )
        expected = [(overlap, n) for overlap, n in ranked[:3] if overlap]
        assert found[row][overlaps[row] > 0].tolist() == [n for _, n in expected]
        assert overlaps[row][: len(expected)].tolist() == pytest.approx([overlap for overlap, _ in expected])


def test_only_the_newest_postings_are_read():
    index = SessionIndex(Ragged.from_rows([[0], [0, 1, 2], [0, 1, 2, 3]]), ITEMS)
    assert index.neighbours(whole([0]), 1, 3)[0].tolist() == [[0]]
    assert index.neighbours(whole([0]), 1, 2)[0].tolist() == [[1]]


@given(sessions, session)
def test_popularity_and_repeat(past, prefix):
    counts = Counter(item for row in past for item in row)
    popular = sorted(range(ITEMS), key=lambda item: (-counts[item], -item))
    own = sorted(set(prefix), key=lambda item: (-prefix.count(item), prefix[::-1].index(item)))
    lists = recommender(past).top(whole(prefix, []), ["popularity", "repeat"], 50)
    assert lists["popularity"][0].tolist() == [popular, popular]
    assert lists["repeat"][0].tolist() == [own + [item for item in popular if item not in own], popular]
    assert (np.diff(lists["repeat"][1]) < 0).all()


@given(sessions, session)
def test_session_knn(past, prefix):
    model = recommender(past, neighbours=4)
    config, votes, similar = model.knn, Counter(), []
    for n, other in enumerate(past):
        if shared := sorted(set(prefix) & set(other), key=prefix[::-1].index):
            weight = sum(math.exp(-prefix[::-1].index(item) / config.click_decay) for item in shared)
            age = math.exp(-(len(past) - 1 - n) / len(past) / config.age_decay)
            similar.append((weight / math.sqrt(len(set(prefix)) * len(set(other))) * age, n, shared[0]))
    for similarity, n, latest in sorted(similar, reverse=True)[:4]:
        anchor = len(past[n]) - 1 - past[n][::-1].index(latest)
        for item in set(past[n]):
            distance = min(abs(at - anchor) for at, other in enumerate(past[n]) if other == item)
            votes[item] += similarity * math.exp(-distance / config.distance_decay)
    ((_, ranking),) = model.chunks(whole(prefix))
    scores = ranking["session_knn"].at(Ragged.from_rows([range(ITEMS)]))
    assert scores.clip(0).tolist() == pytest.approx([votes[item] for item in range(ITEMS)], rel=1e-6)
    assert ranking["session_knn"].top(5)[0].tolist() == [np.argsort(-scores)[:5].tolist()]


@given(st.integers(0, 1000), st.integers(1, 300), st.sampled_from([1, 20]), st.booleans())
def test_top_k_is_a_full_sort_with_and_without_the_rough_scan(seed, k, count, fast_bytes):
    """Whole numbers make the products exact. Crowded around one vector, they differ by less than a byte can tell."""
    random = np.random.default_rng(seed)
    vectors = (random.integers(-900, 900, size=8) + random.integers(-9, 9, size=(2000, 8))).astype(np.float32)
    queries = random.integers(-300, 300, size=(count, 8)).astype(np.float32) * (seed % 7 > 0)
    with patch.object(catalogue, "has_fast_bytes", return_value=fast_bytes):
        items, scores = catalogue.Catalogue(torch.from_numpy(vectors)).top(queries, k)
    matrix = queries @ vectors.T
    assert items.tolist() == np.argsort(matrix, kind="stable")[:, ::-1][:, :k].tolist()
    assert (scores == np.take_along_axis(matrix, items, 1)).all()
