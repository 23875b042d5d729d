"""The service under load: its speed, its faults, its memory and its lists. It needs `wrk`."""

import json
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np

import sessionrank
from harness import ROOT, arguments, command, memory, run, search_job, session_job, table
from service import (
    click_requests,
    client,
    free_port,
    list_requests,
    median_ms,
    result_of,
    running,
    saved,
    search_requests,
    start_wrk,
    wrk,
)  # fmt: skip

COLUMNS = ["Answered a second", "Refused", "Lost", "p50, ms", "p99, ms"]


def diginetica(given, seed=0):
    run(model := given.out / f"diginetica-{seed}", *session_job(given.data, "diginetica"), f"train.seed={seed}")
    requests = click_requests(given.data / "sessions/diginetica/test.parquet")
    return model, requests, saved(given.out / "clicks.jsonl", requests)


def coca(given):
    run(model := given.out / "trec-coca", *search_job(given.data, "trec-coca"))
    requests = search_requests(given.data / "search/trec-session-2013")
    return model, requests, saved(given.out / "searches.jsonl", requests)


def mq2008(given):
    run(model := given.out / "mq2008", ROOT / "jobs/mq2008.yaml", f"data.path={given.data}/ranking/mq2008")
    requests = list_requests(given.data / "ranking/mq2008", model)
    return model, requests, saved(given.out / "lists.jsonl", requests)


def speed(given):
    """Five rounds, in each of which both servers are timed. The other is idle meanwhile."""
    (model, _, file), empty = diginetica(given), [sys.executable, ROOT / "benchmarks/peers/empty_handler.py"]
    with running(command=empty) as theirs, running(model) as ours:
        urls = [f"{server.url}/v1/recommend" for server in (theirs, ours)]
        for url in urls:
            wrk(url, file, 32, 3)
        rounds = [[(wrk(url, file, 32, 6), wrk(url, file, 1, 2)) for url in urls] for _ in range(5)]
    figures = np.array([[(many["answered"], many["p99"], one["p50"]) for many, one in each] for each in rounds])
    rows = zip(("Empty handler, default proxy", "sessionrank"), np.median(figures, 0).tolist(), strict=True)
    table("Medians", ["Requests/s, 32 connections", "p99, ms", "p50 at one"], [[name, *row] for name, row in rows])
    print("Ratios:", np.sort(figures[:, 1, 0] / figures[:, 0, 0]).round(2))


def offline(given):
    model, requests, file = diginetica(given)
    loaded = sessionrank.load(model)
    loaded.warm_up()
    print(f"recommend: {median_ms(lambda request: loaded.recommend(**request), requests[:2000]):.2f} ms")
    for copies in (1, 4):
        seconds = command("predict", model, saved(file, requests * copies), "--out", given.out / "replies.jsonl")
        print(f"predict: {len(requests) * copies:,} sessions, {len(requests) * copies / seconds:,.0f} a second")


def faults(given):
    (model, _, file), (other, *_), rows = diginetica(given), diginetica(given, 1), []
    with running(model, "--replicas=1", "--max-replicas=2") as server:

        def replicas():
            return [p for p in server.children(recursive=True) if "ServeReplica" in " ".join(p.cmdline())]

        grown = wrk(url := f"{server.url}/v1/recommend", file, 64, 40)
        rows.append([f"64 connections, autoscaled from 1 replica to {len(replicas())}", *grown.values()])
        load = start_wrk(url, file, 32, 35)
        took = [command("promote", *words, "--port", server.port) for words in ([other], ["--rollback"])]
        assert load.poll() is None
        rows.append([f"A promotion and a rollback, of {took[0]:.0f} and {took[1]:.0f} s", *result_of(load).values()])
        load = start_wrk(url, file, 32, 25)
        time.sleep(2)
        replicas()[0].kill()
        rows.append(["One of two replicas killed", *result_of(load).values()])
        print(f"{len(replicas())} replicas run again")
    table("Under load", COLUMNS, rows)


def overload(given):
    """Five times the connections that the queues hold: paced to five times the normal rate, and with no pause."""
    (model, _, file), rows = diginetica(given), []
    with running(model) as server:
        url = f"{server.url}/v1/recommend"
        pause = max(round(1000 * (flood := 5 * 2 * 256) / (5 * wrk(url, file, 32, 4)["answered"])) - 280, 0)
        for connections, seconds, pause_ms in ((32, 8, 0), (flood, 15, pause), (flood, 15, 0), (32, 8, 0)):
            load, waits = start_wrk(url, file, connections, seconds, pause_ms), []
            while load.poll() is None:
                with client(server) as http:  # a probe makes a new connection
                    waits.append(http.get("/healthz").raise_for_status().elapsed.total_seconds())
                time.sleep(0.5)
            rows.append(
                [f"{connections} for {seconds} s, {pause_ms} ms apart", *result_of(load).values(), f"{max(waits):.3f}"]
            )
    table("Connections", [*COLUMNS, "Slowest `/healthz`, s"], rows)


def restarts(given):
    """Twenty starts and stops. Each caller asks `/readyz` and then for a list, on new or on kept connections."""
    (model, requests, _), port, seen, done = diginetica(given), free_port(), Counter(), threading.Event()

    def call(kept):
        limits = httpx.Limits(max_keepalive_connections=kept)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", limits=limits, timeout=30, trust_env=False) as http:
            while not done.wait(0.02):
                statuses = ["none", "none"]
                with suppress(httpx.TransportError):
                    statuses[0] = http.get("/readyz").status_code
                    statuses[1] = http.post("/v1/recommend", json=requests[0]).status_code
                seen[tuple(statuses)] += 1

    with ThreadPoolExecutor(4) as pool:
        callers, starts = [pool.submit(call, number % 2) for number in range(4)], []
        try:
            for _ in range(20):
                started = time.perf_counter()
                with running(model, port=port):
                    starts.append(time.perf_counter() - started)
                    time.sleep(1)
        finally:
            done.set()
        for caller in callers:
            caller.result()
    table(
        f"`/readyz`; median start {np.median(starts):.1f} s", ["Request", "Times"], [[*k, n] for k, n in seen.items()]
    )


def soak(given):
    model, _, file = diginetica(given)
    with running(model) as server:
        load, used = start_wrk(f"{server.url}/v1/recommend", file, 32, 605), []
        for _ in range(10):
            time.sleep(60)
            used.append(round(memory(server) / 1e6))
        print(f"MB after each minute: {used}, {used[-1] / used[0] - 1:+.1%}", result_of(load))


def agreement(given):
    tasks, rows = {"recommend": diginetica(given), "search": coca(given), "rerank": mq2008(given)}, []
    with running(*(model for model, *_ in tasks.values())) as server, client(server) as http:
        for task, (model, requests, file) in tasks.items():
            sessionrank.predict(model, saved(file, requests[:1000]), out := given.out / "replies.jsonl")
            with ThreadPoolExecutor(16) as pool:
                served = list(pool.map(lambda body: http.post(f"/v1/{task}", json=body).json(), requests[:1000]))  # noqa: B023
            pairs = list(zip(served, map(json.loads, out.read_text().splitlines()), strict=True))
            gap = max(np.abs(np.subtract(a["scores"], b["scores"])).max() for a, b in pairs)
            rows.append([task, len(pairs), sum(a["items"] == b["items"] for a, b in pairs), f"{gap:.1g}"])
    table("HTTP against predict", ["Requests", "Equal lists", "Largest difference in a score"], rows)


if __name__ == "__main__":
    given = arguments(__doc__, ["speed", "offline", "faults", "overload", "restarts", "soak", "agreement"]).parse_args()
    for part in given.only:
        globals()[part](given)
