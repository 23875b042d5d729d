"""Nothing is lost: the same command resumes, to the same result."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from support import COMMAND, ON_RAY, SMALL, contents, wait_until


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return found


def stop_at(command, moment, how):
    """Start the command, and signal it once `moment()` holds. Returns it and the processes that it had started."""
    process = subprocess.Popen(command, env=ON_RAY, start_new_session=True, stderr=subprocess.PIPE, text=True)
    try:
        wait_until(lambda: moment() or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
        family = psutil.Process(process.pid).children(recursive=True)
        (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)  # a terminal signals the whole group
        process.wait(60)
    finally:
        process.kill()
    return process, family


MOMENTS = [
    ("prepared/.sessions-*", signal.SIGKILL),
    ("checkpoints/train.state.safetensors", signal.SIGKILL),  # within the first epoch
    ("checkpoints/refresh.state.safetensors", signal.SIGINT),
    ("checkpoints/refresh.json", signal.SIGKILL),
    ("tested/model.json", signal.SIGKILL),
]


@pytest.mark.parametrize(
    "moments", [MOMENTS[1:2], pytest.param(MOMENTS, marks=pytest.mark.slow)], ids=["in training", "in every stage"]
)
def test_a_killed_job_ends_as_if_it_had_never_stopped(moments, shop_files, tmp_path):
    """It is killed on Ray. Being small, it resumes without one."""
    words = [f"data.path={shop_files[0]}", *SMALL, "train.epochs=2", "train.batch_size=64"]
    out = tmp_path / "run"
    command = [*COMMAND, "run", *words, "train.checkpoint_seconds=0", "--out", out]
    for pattern, how in moments:
        process, family = stop_at(command, lambda pattern=pattern: any(out.glob(pattern)), how)
        assert process.returncode != 0 and not (out / "metrics.json").exists()
        if how == signal.SIGKILL:
            wait_until(lambda family=family: not alive(family), 10)
        else:
            assert family and not alive(family) and "Traceback" not in process.stderr.read()
    subprocess.run(command, check=True, capture_output=True)
    subprocess.run([*COMMAND, "run", *words, "--out", tmp_path / "unbroken"], check=True, capture_output=True)
    resumed, unbroken = (json.loads((run / "metrics.json").read_text()) for run in (out, tmp_path / "unbroken"))
    assert contents(out / "model") == contents(tmp_path / "unbroken/model")
    assert (resumed["test"], resumed["validation"]) == (unbroken["test"], unbroken["validation"])
    assert resumed["training"]["history"] == [pytest.approx(epoch) for epoch in unbroken["training"]["history"]]
    assert not list(out.rglob("*.partial"))


@pytest.mark.slow
def test_killed_tuning_over_a_relative_path_repeats_no_finished_trial(shop_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shop_files[0].parent)
    out = tmp_path / "run"
    command = [
        *COMMAND,
        "run",
        "data.path=./log.csv",
        *SMALL,
        "rerank.name=none",
        "tune.trials=12",
        "--out",
        out,
    ]

    def finished():
        records = {file: json.loads(file.read_text()) for file in out.glob("trials/[0-9]*.json")}
        return {file: (file.stat().st_mtime_ns, r) for file, r in records.items() if r["status"] != "running"}

    _, family = stop_at(command, lambda: len(finished()) >= 3, signal.SIGKILL)
    wait_until(lambda: not alive(family), 10)
    before = finished()
    assert len(before) < 12
    subprocess.run(command, check=True, capture_output=True)
    after, trials = finished(), json.loads((out / "metrics.json").read_text())["tune"]["trials"]
    assert {file: after[file] for file in before} == before
    assert len(after) == len({str(trial["config"]) for trial in trials}) == 12 and trials[0]["status"] == "completed"


def test_a_signal_that_lands_in_a_destructor_still_ends_the_command():
    program = """
import signal, time, sessionrank, sessionrank.cli
class Slow:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
def run(*words):
    Slow()
    time.sleep(30)
    print("went on")
sessionrank.run = run
sessionrank.cli.main()
"""
    done = subprocess.run([sys.executable, "-c", program, "run", "--out", "a"], capture_output=True, text=True)
    assert done.returncode != 0 and "went on" not in done.stdout and "Traceback" not in done.stderr
