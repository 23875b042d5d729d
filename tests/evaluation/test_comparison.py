import csv
import io
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sessionrank
from sessionrank import SessionRankError
from sessionrank.evaluation.significance import holm, paired_p_value
from support import cli


@given(st.integers(0, 1000), st.integers(1, 5))
def test_the_test_is_a_paired_t_test_that_counts_each_session_once(seed, copies):
    ours, theirs = np.random.default_rng(seed).normal(size=(2, 30))
    p = paired_p_value(np.repeat(ours - theirs, copies), np.repeat(np.arange(30), copies))
    assert p == pytest.approx(stats.ttest_rel(ours, theirs).pvalue)


def test_without_a_difference_one_comparison_in_twenty_finds_one():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(200), random.geometric(0.2, 200))
    found = [paired_p_value(random.normal(size=200)[groups], groups) < 0.05 for _ in range(2000)]
    assert np.mean(found) == pytest.approx(0.05, abs=0.015)


def test_holm_by_hand():
    assert holm(np.array([0.04, 0.005, 0.01, 0.03, 0.9])) == pytest.approx([0.09, 0.025, 0.04, 0.09, 0.9])


def test_runs_and_evaluations_on_the_same_sessions_are_compared(trained, tuned, run_job, shop_files, tmp_path):
    popular = run_job(
        f"data.path={shop_files[0]}", f"data.test_path={shop_files[1]}", "model.name=popularity", "rerank.name=none"
    )
    sessionrank.evaluate(trained, shop_files[1], tmp_path, quiet=True)
    first, same, worse = sessionrank.compare([trained, tmp_path, popular], ["hr@20"])
    assert first["value"] == trained.metrics["test"]["systems"]["final"]["hr@20"] and first["p_value"] is None
    assert (same["difference"], same["p_value"]) == (0, 1)
    assert worse["difference"] < 0 and worse["p_value"] < 1e-6
    with pytest.raises(SessionRankError, match="tested on different data"):
        sessionrank.compare(
            [trained, run_job(f"data.path={shop_files[0]}", "model.name=popularity", "rerank.name=none")]
        )


def test_search_runs_are_compared_and_names_stay_text_in_every_format(coca, run_job, logs, tmp_path):
    words = [f"data.path={logs[0]}", f"data.test_path={logs[1]}", "data.protocol=foss", "rerank.name=none"]
    name = "=cmd|<b>"
    shutil.copytree(run_job("task=search", "model.name=bm25", *words).path, tmp_path / name)
    shown = {
        form: cli("compare", coca.path, name, "--format", form, cwd=tmp_path).stdout
        for form in ("csv", "markdown", "text")
    }
    *_, last = rows = list(csv.DictReader(io.StringIO(shown["csv"])))
    assert (
        len(rows) == 4 and last["run"] == f"'{name}" and float(last["difference"]) < 0 <= float(last["p_value"]) < 0.05
    )
    assert r"| =cmd\|\<b\> |" in shown["markdown"] and f"\n{name} " in shown["text"]
