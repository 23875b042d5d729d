"""A shop's week, with the commands of the manual, and with callers who never stop."""

import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import numpy as np
import pandas as pd

import sessionrank
from recommend import shop
from support import COMMAND, cli, free_port


@contextmanager
def serving(model, port, log):
    """From before the start until after the end, one caller notes each status of `/readyz`, and of a request."""
    words = [*COMMAND, "serve", f"shop={model}", "--port", str(port), "--replicas=1", "--log", log]
    http, done, seen = (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False),
        threading.Event(),
        [],
    )

    def ask():
        while not done.wait(0.05):
            statuses = [None, None]
            with suppress(httpx.TransportError):
                statuses[0] = http.get("/readyz").status_code
                statuses[1] = http.post("/v1/similar", json={"item": "sku-7", "session": len(seen)}).status_code
            seen.append(tuple(statuses))

    with ThreadPoolExecutor(1) as pool, subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        caller = pool.submit(ask)
        try:
            assert any(line.startswith("Serving") for line in server.stderr)
            yield http
            ended = len(seen)
        finally:
            server.send_signal(signal.SIGTERM)
            server.wait(60)
            done.set()
        caller.result()
    assert {status for pair in seen for status in pair} <= {200, 503, None}
    assert set(seen[[ready for ready, _ in seen].index(200) : ended]) == {(200, 200)}


def command(*words):
    result = cli(*words)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_shops_week(rich, run_job, tmp_path):
    port, log, monday = free_port(), tmp_path / "served", sessionrank.load(rich).version
    (tmp_path / "changes.csv").write_text(
        "item_id,title,brand,in_stock\nsku-new,A red mug,Zephyr,true\nsku-9,,,false\n"
    )
    next_day = shop.events()[-1500:].assign(timestamp=lambda log: log["timestamp"] + np.timedelta64(90, "D"))
    next_day.to_csv(tmp_path / "tuesday.csv", index=False)

    def reply(http, **request):
        return http.post("/v1/recommend", json={"items": ["sku-7"]} | request).raise_for_status().json()

    with serving(rich.path, port, log) as http:
        prices = shop.catalogue().set_index("item_id")["price"]
        cheap = reply(http, filter={"price": {"lte": prices.median()}})["items"]
        assert len(cheap) == 20 and prices[cheap].max() <= prices.median()

        command("update", rich.path, "--items", tmp_path / "changes.csv", "--out", updated := tmp_path / "updated")
        command("promote", updated, "--port", port)
        in_stock = reply(http, filter={"in_stock": True}, k=1000)
        assert "sku-new" in in_stock["items"] and "sku-9" not in in_stock["items"]

        tuesday = run_job(f"data.path={tmp_path}/tuesday.csv", f"train.init_from={updated}", "train.epochs=1")
        versions = [monday, in_stock["version"], sessionrank.load(tuesday).version]
        command("promote", tuesday.path, "--share", "0.1", "--port", port)
        tried = [reply(http, session=f"s-{number}")["version"] for number in range(200)]
        assert set(tried) == set(versions[1:]) and 5 <= tried.count(versions[2]) <= 40
        command("promote", tuesday.path, "--port", port)
        assert reply(http, filter={"brand": "Zephyr"})["items"] == ["sku-new"]

    with serving(rich.path, port, log) as http:
        for version in reversed(versions):
            assert reply(http)["version"] == version
            if version != monday:
                command("promote", "--rollback", "--port", port)
        clicks = ["sku-1", "sku-2", "sku-2", "sku-5"]
        lists = [reply(http, items=clicks[: 1 + at // 2], session="last")["items"] for at in range(8)]  # two a page

    rows = pd.concat(pd.read_json(file, lines=True) for file in sorted(log.glob("recommend/*/*.jsonl")))
    assert rows[rows["session_id"] == "last"]["served"].tolist() == lists
    assert rows[rows["session_id"].str.startswith("s-", na=False)]["version"].tolist() == tried
    read = sessionrank.inspect(log / "recommend")
    assert read["events"] in range(200 + 4, 200 + 6)  # the minute may turn between two calls for one page
