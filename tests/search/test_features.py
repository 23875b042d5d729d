import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from search.fixtures import simulated
from sessionrank_models.rerank.lists import Lists
from sessionrank_models.search.cases import Case, Document
from sessionrank_models.search.fusion import Views
from sessionrank_models.search.memory import ClickMemory
from sessionrank_models.search.propensity import Propensities, estimate_propensities
from sessionrank_models.search.terms import Statistics, terms
from sessionrank_models.search.word_features import WORDS, WordFeatures


def test_terms_of_english_and_chinese():
    assert terms("The WARS' class_3 港版ｉPhone") == ("the", "war", "class", "3", "港", "版", "港版", "iphone")


def test_bm25_worked_out():
    documents = (Document("1", "war", "civil war"), Document("2", "peace"), Document("3", "civil law"))
    scores = WordFeatures(Statistics.of(documents, []))([Case((), "war", documents)])[:, WORDS.index("BM25")]
    assert scores == pytest.approx([math.log(4 / 1.5) * 2 * 2.2 / (2 + 1.2 * (0.25 + 0.75 * 3 / 2)), 0, 0])


def test_the_given_order_is_no_feature_unless_asked_for():
    ((case, _, _),) = simulated(1)
    words, scores = WordFeatures(Statistics.of(case.candidates, [])), np.array([0.3, 0.1, 0.4, 0.2])

    def features(case, scores, position):
        views = Views(Lists(np.array([0, 4]), words([case]), np.zeros(4)), WORDS)
        return np.stack(list(views.features({"first_stage": None}, lambda *_: scores, position).values()), 1)

    for position in (False, True):
        backwards = features(replace(case, candidates=case.candidates[::-1]), scores[::-1], position)
        assert np.allclose(features(case, scores, position), backwards[::-1], atol=1e-5) != position


def test_a_network_reads_only_the_best_by_the_cheap_score():
    bm25, asked = np.array([1, 5, 3, 4, 9, 8], np.float32), []
    views = Views(Lists(np.array([0, 4, 6]), bm25[:, None], np.zeros(6)), ["BM25"])
    columns = views.features({"encoder": 2}, lambda name, rows: asked.append(rows) or np.arange(6.0), False)
    assert np.flatnonzero(asked[0]).tolist() == [1, 3, 4, 5]
    np.testing.assert_equal(columns["encoder of the best 2: lead"], [np.nan, -1, np.nan, 1, -0.5, 0.5])


def shown(looks, noise, seed, queries=3000):
    """Lists of 5 of 200 documents. The less `noise`, the more the order is fixed, with the relevant ones on top."""
    random = np.random.default_rng(seed)
    relevance, pairs = random.random(200), random.integers(40, size=(queries, 1)) * 5 + np.arange(5)
    pairs = np.take_along_axis(pairs, np.argsort(random.normal(0, noise, pairs.shape) - relevance[pairs]), 1)
    clicked = random.random(pairs.shape) < relevance[pairs] * looks
    return pairs.ravel(), np.tile(np.arange(5), queries), clicked.ravel()


@pytest.mark.parametrize("seed", range(3))
def test_propensities_are_told_from_relevance(seed):
    looks = np.array([1, 0.8, 0.3, 0.25, 0.1])
    found = estimate_propensities(*shown(looks, 0.3, seed))
    assert found.source == "estimated" and found.by_rank == pytest.approx(looks, abs=0.06)
    assert estimate_propensities(*shown(np.ones(5), 0.3, seed)) == Propensities("no bias")
    assert estimate_propensities(*shown(looks, 0, seed)) == Propensities("unknown")


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9), st.booleans()), max_size=40), st.integers(0, 10))
def test_the_memory_counts_what_came_strictly_before(rows, moment):
    keys, moments, clicked = np.array(rows, np.int64).reshape(-1, 3).T
    memory = ClickMemory.of(keys, moments.astype(float), clicked, np.full(len(keys), 0.5))
    for held, before in ((memory, moment), (memory.latest(), np.inf)):
        found = np.expm1(held.features(np.arange(5), np.full(5, before))[:, 1:3])
        earlier = [[click for key, at, click in rows if key == wanted and at < before] for wanted in range(5)]
        assert found == pytest.approx(np.array([[sum(own), len(own) / 2] for own in earlier]))
