"""Helpers that several test files use."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared/data"
needs_data = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data sets are not beside the checkout")

COMMAND = [sys.executable, "-m", "sessionrank"]
ON_RAY = os.environ | {"RAY_ADDRESS": "local"}
"""For a command whose job is so small that it would start no Ray."""
SMALL = ["model.dimension=20", "train.epochs=2", "train.batch_size=128"]


def cli(*words, **options):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, timeout=600, **options)


def random_sessions(seed, count, items, longest=9):
    random = np.random.default_rng(seed)
    return [random.integers(items, size=random.integers(2, longest + 1)).tolist() for _ in range(count)]


def write_log(path, sessions, start=1_700_000_000, clock=True):
    """Each session starts an hour after the one before."""
    lines = ["session_id,item_id,timestamp" if clock else "session_id,item_id"]
    for number, session in enumerate(sessions):
        for step, item in enumerate(session):
            lines.append(f"s{number},{item}" + (f",{start + 3600 * number + step}" if clock else ""))
    path.write_text("\n".join(lines) + "\n")
    return path


def write_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def assert_same(reply, expected, within=1e-3):
    """Two replies agree, apart from ties within rounding."""
    assert reply["scores"] == pytest.approx(expected["scores"], abs=within)
    assert {**reply, "items": 0, "scores": 0} == {**expected, "items": 0, "scores": 0}
    theirs = dict(zip(expected["items"], expected["scores"], strict=True))
    for item, score in zip(reply["items"], reply["scores"], strict=True):
        assert theirs.get(item, expected["scores"][-1]) == pytest.approx(score, abs=2 * within)
