"""What the serving benchmarks share: real requests, a running service and `wrk`."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import psutil
import pyarrow as pa

from harness import COMMAND
from sessionrank import load
from sessionrank.config.click_log import LogOptions
from sessionrank.config.search_log import SearchLogOptions
from sessionrank.data.lists.letor import read_letor
from sessionrank.data.logs import plan_log, read_events
from sessionrank.data.search.files import plan_search_log
from sessionrank.data.sessions import build_sessions


def click_requests(path):
    """Every prefix that a log's sessions ask about, shuffled."""
    log = plan_log(str(path), LogOptions())
    events = pa.concat_tables(block for file in log.files for block in read_events(file, Counter()))
    sessions = build_sessions(events, log.gap).to_pylist()
    requests = [{"items": s["items"][:end]} for s in sessions for end in range(s["first_target"], len(s["items"]))]
    return [requests[at] for at in np.random.default_rng(0).permutation(len(requests))]


def search_requests(path):
    requests = []
    for session in plan_search_log(str(path), SearchLogOptions()).sessions():
        turns = [
            q.model_dump(include={"query": True, "results": {"__all__": {"id", "title", "text", "clicked"}}})
            for q in session.queries
        ]
        for at, turn in enumerate(turns):
            if candidates := [{key: result[key] for key in ("id", "title", "text")} for result in turn["results"]]:
                requests.append({"history": turns[:at], "query": turn["query"], "candidates": candidates})
    return requests


def list_requests(folder, model):
    names, requests = load(model).features, []
    for file in sorted(Path(folder).iterdir()):
        lists = read_letor(str(file)).with_features(names, str(file)).lists
        rows = np.split(np.where(np.isnan(lists.features), None, lists.features), lists.offsets[1:-1])
        requests += [
            {"candidates": [{"id": at, "features": row} for at, row in enumerate(own.tolist())]} for own in rows
        ]
    return requests


def saved(path, requests):
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def running(*words, command=(*COMMAND, "serve"), port=None):
    """A server's process, with its `url` and `port`."""
    port = port or free_port()
    words, state = [*command, *map(str, words), "--port", str(port)], tempfile.TemporaryDirectory()
    process = psutil.Popen(words, env=os.environ | {"XDG_STATE_HOME": state.name}, stderr=subprocess.PIPE, text=True)
    try:
        next(line for line in process.stderr if line.startswith("Serving"))
        process.url, process.port = f"http://127.0.0.1:{port}", port
        yield process
    finally:
        process.terminate()
        process.wait(60)
        state.cleanup()


def start_wrk(url, requests, connections, seconds, pause_ms=0):
    script = Path(__file__).with_name("requests.lua")
    words = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", "-s", script, url, "--", requests]
    return subprocess.Popen([*words, str(pause_ms)], stdout=subprocess.PIPE, text=True)


def result_of(process):
    return json.loads(process.communicate()[0].splitlines()[-1])


def wrk(url, requests, connections, seconds, pause_ms=0):
    """`answered` a second, `refused` and `lost` requests, and the `p50` and `p99` in milliseconds."""
    return result_of(start_wrk(url, requests, connections, seconds, pause_ms))


def median_ms(function, arguments):
    times = []
    for argument in arguments:
        started = time.perf_counter()
        function(argument)
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times))


def client(server):
    return httpx.Client(base_url=server.url, timeout=120, trust_env=False)
