import ir_measures
import numpy as np
import pyarrow as pa
import pytest
import scipy.stats

from sessionrank.evaluation import metrics
from sessionrank.evaluation.examples import Spool
from sessionrank.evaluation.metrics import CUTOFFS, GroupSums, rank_metrics, summarise, target_ranks

DEPTH = max(CUTOFFS) + 1


def test_metrics_agree_with_ir_measures():
    random = np.random.default_rng(0)
    catalogue, targets = random.random((300, 60)), random.integers(-1, 60, 300)
    items = np.argsort(-catalogue)[:, :DEPTH]
    ours = rank_metrics(target_ranks(items, np.take_along_axis(catalogue, items, 1), targets))
    qrels = {str(n): {str(target): 1} for n, target in enumerate(targets)}
    run = {str(n): {str(item): score for item, score in enumerate(row.tolist())} for n, row in enumerate(catalogue)}
    for name, measure in {"hr": ir_measures.Success, "mrr": ir_measures.RR, "ndcg": ir_measures.nDCG}.items():
        for k in CUTOFFS:
            expected = ir_measures.calc_aggregate([measure @ k], qrels, run)[measure @ k]
            assert ours[f"{name}@{k}"].mean() == pytest.approx(expected) and expected > 0


def test_a_tie_never_favours_the_target():
    items = np.tile(np.arange(DEPTH), (3, 1))
    scores = np.array([np.zeros(DEPTH), [5, 5, 5, *range(0, 3 - DEPTH, -1)], -np.arange(DEPTH)])
    ranks = target_ranks(items, scores, np.zeros(3, int))
    assert ranks.tolist() == [DEPTH, 3, 1]
    assert rank_metrics(ranks)["hr@20"].tolist() == [0, 1, 1]


def test_the_bootstrap_draws_sessions_and_not_examples():
    hits = np.repeat(np.arange(100) % 2, 25).astype(float)  # the 25 examples of a session agree
    low, high = summarise({"a": {"hr": hits}}, np.repeat(np.arange(100), 25))["intervals"]["a"]["hr"]
    assert (low, high) == pytest.approx((0.5 - 1.96 * 0.05, 0.5 + 1.96 * 0.05), abs=0.015)


@pytest.mark.parametrize("sessions", [1, 3, 20])
def test_sessions_that_all_agree_get_the_exact_binomial_interval(sessions):
    hits, groups = np.ones(5 * sessions), np.repeat(np.arange(sessions), 5)
    for values, successes in ((hits, sessions), (0 * hits, 0)):
        expected = scipy.stats.binomtest(successes, sessions).proportion_ci()
        assert summarise({"a": {"hr": values}}, groups)["intervals"]["a"]["hr"] == pytest.approx(tuple(expected))


def test_sessions_that_share_their_sums_keep_the_mean_and_nearly_the_interval(monkeypatch):
    random, sessions = np.random.default_rng(0), np.repeat(np.arange(20_000), 5)
    hits = (random.random(len(sessions)) < random.random(20_000)[sessions]).astype(float)
    low, high = summarise({"a": {"hr": hits}}, sessions)["intervals"]["a"]["hr"]
    monkeypatch.setattr(metrics, "MAX_GROUPS", 2000)
    sums = GroupSums()
    for rows in np.array_split(np.arange(len(hits)), 7):
        sums.add({"a": {"hr": hits[rows]}}, sessions[rows])
    found = sums.summary()
    assert found["systems"]["a"]["hr"] == pytest.approx(hits.mean()) and found["examples"] == len(hits)
    assert found["intervals"]["a"]["hr"] == pytest.approx([low, high], abs=0.1 * (high - low))


def test_a_spool_holds_no_table_in_memory_and_can_be_read_twice_at_once():
    before = pa.total_allocated_bytes()
    spool = Spool(pa.table({"n": pa.repeat(number, 1 << 20)}) for number in range(5))
    assert pa.total_allocated_bytes() - before < 1 << 20
    assert [(a["n"][0].as_py(), b["n"][-1].as_py()) for a, b in zip(spool, spool, strict=True)] == [
        (n, n) for n in range(5)
    ]
