"""Simulated logs of ten and a hundred million events, and of a million items."""

import json
import re
import shutil
import signal
import subprocess
import threading
import time

import psutil

from harness import COMMAND, arguments, command, memory, run, session_job, table
from service import click_requests, running, saved, wrk

LITTLE_HELD_BACK = ["train.epochs=1", "data.validation_limit=8000", "data.test_fraction=0.004"]


def until(pattern, out, *words):
    """A job's output up to a line that matches, and the most GB that its processes held until then."""
    process = psutil.Popen([*COMMAND, "run", *map(str, words), "--out", out], stderr=subprocess.PIPE, text=True)
    output, peaks = "", [0]

    def sample():
        while process.poll() is None:
            peaks.append(memory(process))
            time.sleep(1.5)

    threading.Thread(target=sample, daemon=True).start()
    for line in process.stderr:
        output += line
        if re.search(pattern, line):
            break
    peak = max(peaks) / 1e9
    process.send_signal(signal.SIGINT)
    process.wait()
    subprocess.run(["rm", "-rf", out], check=True)
    return output, peak


def simulated(given, name, sessions, items):
    if not (path := given.out / f"{name}.csv").exists():
        command("simulate", path, "--sessions", sessions, "--items", items)
    return path


def preparation(given):
    rows, ended = [], r"(Building \w+) +([\d.]+) s"
    for events in (10_000_000, 100_000_000):
        log = simulated(given, f"events-{events}", events // 5, events // 50)
        output, peak = until(r"Building sessions +[\d.]+ s", given.out / "partial", f"data.path={log}")
        rows.append([f"{events:,}", *(seconds for _, seconds in re.findall(ended, output)), f"{peak:.1f}"])
    table("Events", ["Seconds for sessions", "GB"], rows)


def test_set(given):
    """The driver's own memory while it ranks and reports a small and a large test part of one log."""
    log, rows = simulated(given, "events-10000000", 2_000_000, 200_000), []
    job = [f"data.path={log}", "model.name=popularity", "rerank.name=none", "train.refresh=false"]
    for share in (0.05, 0.5):
        shutil.rmtree(out := given.out / "test-set", ignore_errors=True)
        words = [*job, "data.index_sessions=10000", "data.validation_fraction=0", f"data.test_fraction={share}"]
        driver = psutil.Popen(
            [*COMMAND, "run", *words, "--out", out], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        next(line for line in driver.stderr if line.startswith(b"Fitting the first stage"))
        peak = 0
        while driver.poll() is None:
            peak = max(peak, (held := driver.memory_info()).rss - held.shared)
            time.sleep(0.05)
        examples = json.loads((out / "metrics.json").read_text())["test"]["examples"]
        rows.append([f"{examples:,}", f"{peak / 1e9:.2f}"])
    table("Test examples", ["The driver's GB"], rows)


def catalogue(given):
    log, rows = simulated(given, "million-items", 520_000, 6_000_000), []
    jobs = {
        "Diginetica": session_job(given.data, "diginetica"),
        "A million items": [f"data.path={log}", *LITTLE_HELD_BACK],
    }
    cache = f"data.cache={given.out.resolve()}/cache"
    for name, job in jobs.items():
        outputs = (until("examples/s", given.out / "partial", *job, cache, f"train.workers={n}")[0] for n in (1, 2))
        rows.append([name, *(re.findall(r"([\d,]+) examples/s", output)[0] for output in outputs)])
    table("Examples/s in the first 30 s", ["One worker", "Two"], rows)


def whole_job(given):
    log, model = simulated(given, "million-items", 520_000, 6_000_000), given.out / "million-items"
    metrics = run(model, f"data.path={log}", *LITTLE_HELD_BACK, f"data.cache={given.out.resolve()}/cache")
    print(
        f"{metrics['data']['items']:,} items: {metrics['seconds']:.0f} s, {metrics['peak_gb']:.1f} GB",
        metrics["timing"],
    )
    requests = saved(given.out / "clicks.jsonl", click_requests(log)[:20_000])
    with running(model) as server:
        print(f"{metrics['served']} over HTTP, one connection:", wrk(f"{server.url}/v1/recommend", requests, 1, 10))


if __name__ == "__main__":
    given = arguments(__doc__, ["preparation", "test_set", "catalogue", "whole_job"]).parse_args()
    for part in given.only:
        globals()[part](given)
