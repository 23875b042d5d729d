import math

import numpy as np
import pytest

from search.fixtures import simulated
from sessionrank_models.search.cases import Case, Document
from sessionrank_models.search.features import BM25, fused, word_features
from sessionrank_models.search.terms import Statistics, terms


def test_terms_of_english_and_chinese():
    assert terms("The WARS' class_3 港版ｉPhone") == ("the", "war", "class", "3", "港", "版", "港版", "iphone")


def test_bm25_worked_out():
    documents = (Document("1", "war", "civil war"), Document("2", "peace"), Document("3", "civil law"))
    scores = word_features([Case((), "war", documents)], Statistics.of(documents, [])).features[:, BM25]
    assert scores == pytest.approx([math.log(4 / 1.5) * 2 * 2.2 / (2 + 1.2 * (0.25 + 0.75 * 3 / 2)), 0, 0])


def test_the_given_order_is_no_feature_unless_asked_for():
    ((case, _, _),) = simulated(1)
    statistics, scores = Statistics.of(case.candidates, []), np.array([0.3, 0.1, 0.4, 0.2])
    reversed_case = Case(case.history, case.query, case.candidates[::-1])
    for position in (False, True):
        ours, theirs = (
            fused(word_features([given], statistics), own, position)[0].features
            for given, own in ((case, scores), (reversed_case, scores[::-1]))
        )
        assert np.allclose(ours, theirs, atol=1e-6) != position
