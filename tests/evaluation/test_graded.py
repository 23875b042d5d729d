import math

import ir_measures
import numpy as np
import pytest

from sessionrank.evaluation.graded import list_metrics, session_metrics
from sessionrank_models.arrays import offsets_of
from sessionrank_models.rerank.lists import Lists


def lists_of(*labels):
    flat = np.concatenate(labels).astype(np.float32)
    return Lists(offsets_of(np.array([len(row) for row in labels])), np.zeros((len(flat), 1), np.float32), flat)


def test_metrics_agree_with_ir_measures():
    random = np.random.default_rng(0)
    labels = [random.choice(4, random.integers(1, 30), p=[0.7, 0.1, 0.1, 0.1]) for _ in range(100)]
    scores = [random.random(len(row)) for row in labels]
    ours = list_metrics(lists_of(*labels), np.concatenate(scores), 1)
    judged = [n for n, row in enumerate(labels) if row.any()]
    qrels = {str(n): {str(at): int(2**label - 1) for at, label in enumerate(labels[n])} for n in judged}
    run = {str(n): {str(at): float(score) for at, score in enumerate(scores[n])} for n in judged}
    measures = {
        "map": ir_measures.AP,
        "mrr": ir_measures.RR,
        **{f"ndcg@{k}": ir_measures.nDCG @ k for k in (1, 3, 5, 10)},
    }
    expected = ir_measures.calc_aggregate([*measures.values(), ir_measures.P @ 1], qrels, run)
    assert len(ours["map"]) == len(judged) < 100
    assert {name: ours[name].mean() for name in measures} == pytest.approx(
        {n: expected[m] for n, m in measures.items()}
    )
    assert ours["one_error"].mean() == pytest.approx(1 - expected[ir_measures.P @ 1])


def test_coverage_and_ties():
    metrics = list_metrics(lists_of([5, 3, 4, 1], [5, 1, 1]), np.array([4, 3, 2, 1, 0, 0, 0.0]), relevant_from=4)
    assert metrics["coverage"].tolist() == [2, 2]
    assert metrics["mrr"].tolist() == [1, 1 / 3]


def test_session_metrics_worked_out():
    """Two sessions: the lists [2, 0, 1] and [0, 1], and then [1] alone."""
    lists, scores = lists_of([2, 0, 1], [0, 1], [1]), np.array([3, 2, 1, 2, 1, 0.0])
    metrics = session_metrics(lists, scores, np.array([True, False, True]), forgetting=0.5, linear=False)
    second, third, memory = 1 + math.log(2, 1.3), 1 + math.log(3, 1.3), math.exp(-0.5)
    assert metrics["rs_dcg"] == pytest.approx([memory * (3 + 1 / third) + 1 / (second * second), 1])
    assert metrics["rs_rbp"] == pytest.approx([memory * (3 + 0.48**2) + 0.32 / 0.52 * 0.48, 1])
