"""The Python calls, as a notebook makes them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import ray.data

import sessionrank
from sessionrank import SessionRankError
from sessionrank.api import runs
from support import ON_RAY, cli, random_sessions, write_log

QUICK = {"model.name": "session_knn", "rerank": {"name": "none"}}
KINDS = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.table, "ray": ray.data.from_pandas}


@pytest.fixture(scope="module")
def log(shop, tmp_path_factory):
    """It has no clock, so the order of its rows is all there is."""
    return write_log(tmp_path_factory.mktemp("frames") / "log.csv", shop[:300], clock=False)


@pytest.fixture(scope="module")
def from_file(shared_ray, log):
    return sessionrank.run(data=log, out=log.parent / "run", overrides=QUICK, quiet=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_gives_the_figures_of_the_same_rows_in_a_file(kind, log, from_file, tmp_path):
    frame = pd.read_csv(log)
    table = KINDS[kind]([frame[:500], frame[500:]] if kind == "ray" else frame)
    run = sessionrank.run(data=table, out=tmp_path / "run", overrides=QUICK, quiet=True)
    assert (run.metrics["test"], run.metrics["validation"]) == (
        from_file.metrics["test"],
        from_file.metrics["validation"],
    )
    assert sessionrank.run(data=table, out=tmp_path / "run", overrides=QUICK).metrics == run.metrics
    assert sessionrank.inspect(table)["preview"] == sessionrank.inspect(log)["preview"]
    with pytest.raises(SessionRankError, match=r"data\.path has changed"):
        sessionrank.run(data=frame[1:], out=tmp_path / "run", overrides=QUICK)


def test_evaluate_and_predict_take_tables(trained, shop_files):
    later = pd.read_csv(shop_files[1]).assign(timestamp=lambda frame: pd.to_datetime(frame["timestamp"], unit="s"))
    figures = sessionrank.evaluate(trained, later.set_index("session_id"), quiet=True)
    assert figures["test"] == trained.metrics["test"] and "hr@20" in repr(figures)
    replies = sessionrank.predict(trained, pl.DataFrame({"items": [["sku-1"], ["sku-2", "sku-7"]]}), k=3)
    assert replies["items"][1].as_py() == sessionrank.load(trained).recommend(["sku-2", "sku-7"], 3)["items"]


def test_mixed_and_categorical_columns_are_read_and_other_objects_are_refused():
    frame = pd.DataFrame({"session": pd.Categorical(["a", "a", "a"]), "item": [7, "007", 8], 3: [{}, 1, None]})
    assert sessionrank.inspect(frame, {"columns.item": "item"})["preview"][0]["items"] == ["7", "007", "8"]
    with pytest.raises(SessionRankError, match="list is neither a path"):
        sessionrank.inspect([1, 2])


def test_numpy_integers_are_ids(run_job, tmp_path):
    log = write_log(tmp_path / "log.csv", random_sessions(0, 60, 30))
    model = sessionrank.load(run_job(f"data.path={log}", "model.name=repeat", "rerank.name=none"))
    reply = model.recommend(np.array([3, 5]), k=np.int64(2), exclude=[np.int32(3)])
    assert reply == model.recommend(["3", "5"], k=2, exclude=np.array(["3"])) and reply["items"][0] == "5"


def test_results_show_their_tables_and_the_api_is_listed(trained):
    assert f"{100 * trained.metrics['test']['systems']['final']['hr@20']:.2f}" in repr(trained)
    assert "95% interval" in repr(sessionrank.compare([trained, trained]))
    assert all(getattr(sessionrank, name) for name in dir(sessionrank)) and {"run", "load"} < set(dir(sessionrank))
    assert cli("--version").stdout == f"sessionrank {sessionrank.__version__}\n"


def test_the_cut_offs_are_a_job_key(shared_ray, log, from_file, run_job, lists_file, tmp_path):
    run = sessionrank.run(data=log, out=tmp_path / "a", overrides=QUICK | {"evaluation.cutoffs": [1, 150]}, quiet=True)
    final, model = run.metrics["test"]["systems"]["final"], sessionrank.load(run.path / "tested")
    sessions = [rows.tolist() for _, rows in pd.read_csv(log).groupby("session_id", sort=False)["item_id"]]
    tested = [(s[:at], s[at]) for s in sessions[-run.metrics["test"]["sessions"] :] for at in range(1, len(s))]
    hits = np.mean([target in model.recommend(prefix, 150)["items"] for prefix, target in tested])
    assert {name for name in final if name.startswith("hr")} == {"hr@1", "hr@20", "hr@150"} and "hr@150" in repr(run)
    assert final["hr@20"] == from_file.metrics["test"]["systems"]["final"]["hr@20"] < final["hr@150"] <= hits
    assert final["hr@150"] == pytest.approx(hits, abs=0.05)  # a target stands behind all that it ties with
    assert sessionrank.compare([run, run], ["hr@150"])[-1]["p_value"] == 1
    lists = run_job("task=rerank", f"data.path={lists_file}", "evaluation.cutoffs=[2]").metrics["test"]["systems"]
    assert [name for name in lists["final"] if "@" in name] == ["ndcg@2", "ndcg@10"]


@pytest.mark.slow
def test_two_runs_in_one_process_each_start_their_own_ray(log, tmp_path):
    program = f"""
import sessionrank
print(*(sessionrank.run(data={str(log)!r}, out=out, overrides={QUICK}).metrics["test"]["digest"] for out in "ab"))
"""
    first, second = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=ON_RAY).split()
    assert first == second


@pytest.mark.parametrize(
    ("name", "size", "is_small"),
    [("a.csv", 2_000_000, True), ("a.CSV", 2_100_000, False), ("a.gz", 500_000, True), ("a.parquet", 600_000, False)],
)
def test_a_packed_file_must_be_smaller_to_do_without_ray(name, size, is_small, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "has_ray", lambda: False)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    (file := tmp_path / name).write_bytes(bytes(size))
    job = sessionrank.Job(data={"path": str(file)}, train={"device": "cpu"})
    assert runs._is_small(job, [file], tmp_path) is is_small
