"""The service under load: its speed, its faults, its memory and its lists. It needs `wrk`."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import sessionrank
from harness import ROOT, arguments, command, memory, run, search_job, session_job, table
from service import (
    click_requests,
    client,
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
    (model, _, file), rows = diginetica(given), []
    empty = {"command": [sys.executable, ROOT / "benchmarks/peers/empty_handler.py"]}
    for name, words, options in (("Empty handler, default proxy", [], empty), ("sessionrank", [model], {})):
        with running(*words, **options) as server:
            wrk(url := f"{server.url}/v1/recommend", file, 32, 3)
            rows += [[f"{name}, {count}", *wrk(url, file, count, 10).values()] for count in (32, 1)]
    table("Connections", COLUMNS, rows)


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
    """Five times what the queue holds; and for BERT, connections that pause for a second after each reply."""
    (model, _, clicks), (bert, _, searches), rows = diginetica(given), coca(given), []
    with running(model, bert) as server:
        for task, requests, connections, pause in (("recommend", clicks, 1280, 0), ("search", searches, 90, 1000)):
            url = f"{server.url}/v1/{task}"
            rows.append([f"{task}, {connections} connections", *wrk(url, requests, connections, 15, pause).values()])
            time.sleep(6)
            rows.append([f"{task}, then 4", *wrk(url, requests, 4, 4).values()])
    table("Overload", COLUMNS, rows)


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
    given = arguments(__doc__, ["speed", "offline", "faults", "overload", "soak", "agreement"]).parse_args()
    for part in given.only:
        globals()[part](given)
