"""Every command, Python call and route, on a small and a large input. No default was chosen on these logs."""

import shutil
import time

import pandas as pd

import sessionrank
from harness import ROOT, arguments, command, run, search_job, table
from service import click_requests, client, list_requests, median_ms, running, saved, search_requests
from sessionrank_models.config import TrainedConfig
from sessionrank_models.registry import built_in


def seconds(function, *given, **options):
    started = time.perf_counter()
    function(*given, **options)
    return time.perf_counter() - started


def clicks(given, size, sessions, items):
    """The rows of a simulated shop. Its last tenth is a file of its own."""
    out, whole = given.out / size, given.out / f"{size}.csv"
    shutil.rmtree(out, ignore_errors=True)
    sizes, table = ["--sessions", sessions, "--items", items, "--seed", 7], given.out / f"{size}-items.csv"
    rows = {"`simulate`": command("simulate", whole, *sizes, "--catalogue", table)}
    header, *lines = whole.read_text().splitlines(keepends=True)
    out.mkdir()
    (log := out / "log.csv").write_text("".join([header, *lines[: len(lines) * 9 // 10]]))
    later_ones = (line for line in lines[len(lines) * 9 // 10 :] if int(line.partition(",")[0]) > 0.91 * sessions)
    (later := out / "later.csv").write_text("".join([header, *later_ones]))
    requests = saved(out / "requests.jsonl", click_requests(later))
    job, model = [f"data.path={log}", f"data.items={table}", "data.item_columns.text=[]", "train.epochs=1"], out / "run"
    (changes := out / "changes.csv").write_text(table.read_text().replace("sku-1", "new-1"))
    own = ["model.name=decay", "train.epochs=1", "rerank.name=none", "train.refresh=false"]
    sessionrank.register(ROOT / "examples/decay/decay.py")
    rows |= {
        "`--help`": command("--help"),
        "`inspect`": command("inspect", log),
        "`sessionrank.inspect`": seconds(sessionrank.inspect, log),
        "`run`, one epoch, with an item table and event types": command("run", *job, "--out", model),
        "`run`, finished already": command("run", *job, "--out", model),
        "`run`, a warm start on a tenth as much": command(
            "run", f"data.path={later}", f"train.init_from={model}", "--out", out / "warm"
        ),
        "`sessionrank.run`: a DataFrame and a plug-in, first stage alone": seconds(
            sessionrank.run, None, out / "own", own, data=pd.read_csv(log), quiet=True
        ),
        "`update`": command("update", model, "--items", changes, "--out", out / "updated"),
        "`sessionrank.update`": seconds(sessionrank.update, model, changes, out / "updated-2"),
        "`export`": command("export", model, "--out", out / "vectors"),
        "`sessionrank.export`": seconds(sessionrank.export, model, out / "vectors-2"),
        "`evaluate`": command("evaluate", model, later, "--out", out / "later"),
        "`compare`": command("compare", model, model),
        "`sessionrank.compare`": seconds(sessionrank.compare, [model, model]),
        "`predict`": command("predict", model, requests, "--out", out / "replies.jsonl"),
        "`sessionrank.load`": seconds(sessionrank.load, model),
        "`sessionrank.predict`": seconds(sessionrank.predict, model, requests, out / "replies.jsonl"),
    }
    return {name: f"{value:.2f} s" for name, value in rows.items()}


def commands(given):
    small, large = clicks(given, "small", 2000, 300), clicks(given, "large", 50_000, 10_000)
    table("", ["10,000 events", "250,000 events"], [[name, small[name], large[name]] for name in small])


def timed(model, http, route, remark, usual, largest):
    """A row for HTTP and one for Python. Each is a model of its own, which meets every request for the first time."""
    calls = {
        f"`POST /v1/{route}`": lambda body: http.post(f"/v1/{route}", json=body).raise_for_status(),
        f"`load().{route}`": lambda body: getattr(model, route)(**body),
    }
    return [
        [name + remark, *(f"{median_ms(call, b):,.1f} ms" for b in (usual, largest))] for name, call in calls.items()
    ]


def requests(given):
    """A usual request of each task, and the largest that is allowed."""
    run(bert := given.out / "trec", *search_job(given.data, "trec"), f"data.cache={given.out.parent}/cache")
    run(lists := given.out / "mq2008", ROOT / "jobs/mq2008.yaml", f"data.path={given.data}/ranking/mq2008")
    shop, rows = given.out / "large/run", []
    usual = {
        "recommend": (shop, click_requests(given.out / "large/later.csv")[:200]),
        "search": (bert, search_requests(given.data / "search/trec-session-2013")[:20]),
        "rerank": (lists, list_requests(given.data / "ranking/mq2008", lists)[:200]),
    }
    started = time.perf_counter()
    with running(shop, bert, lists) as server, client(server) as http:
        rows.append(["`serve`, until it answers", f"{time.perf_counter() - started:.1f} s", ""])
        for task, (model, bodies) in usual.items():
            if task == "recommend":
                largest = {"items": [f"sku-{number}" for number in range(10_000)], "k": 1000}
            else:
                some = [candidate for body in bodies for candidate in body["candidates"]]
                many = [some[at % len(some)] | {"id": at} for at in range(1000 if task == "search" else 10_000)]
                largest = bodies[0] | {"candidates": many}
            loaded = sessionrank.load(model)
            loaded.warm_up()
            rows += timed(loaded, http, task, "", bodies, [largest])
        shown, clicks = sessionrank.load(shop), usual["recommend"][1]
        narrow = {"filter": {"in_stock": True, "price": {"lte": 20}}, "max_per": {"brand": 3}}
        for task, bodies in (("recommend", clicks), ("similar", [{"item": body["items"][0]} for body in clicks])):
            asked = [body | narrow for body in bodies]
            rows += timed(shown, http, task, " with a filter and a cap", asked, [b | {"k": 1000} for b in asked[:5]])
        for path in ("/healthz", "/readyz", "/v1/models", "/metrics", "/openapi.json"):
            rows.append([f"`GET {path}`", f"{median_ms(http.get, [path] * 20):.1f} ms", ""])
        took = (
            command("promote", given.out / "small/run", "--force", "--port", server.port),
            command("promote", shop, "--port", server.port),
        )
        rows.append(["`promote`", *(f"{value:.1f} s" for value in took)])
    table("", ["Usual", "Largest"], rows)


def training(given):
    """Training alone, through `sessionrank.run` on one Ray."""
    from sessionrank.runtime.session import ray_session

    def speed(size, name):
        words = [f"data.path={given.out}/{size}/log.csv", f"data.cache={given.out}/{size}/cache", f"model.name={name}"]
        bare = ["train.epochs=1", "data.validation_fraction=0", "data.test_fraction=0"]
        finished = sessionrank.run(None, given.out / size / name, [*words, *bare], quiet=True)
        return f"{finished.metrics['timing']['train_examples_per_second']:,.0f}"

    with ray_session():
        names = (name for name, config in built_in("recommend").items() if issubclass(config, TrainedConfig))
        rows = [[name, speed("small", name), speed("large", name)] for name in names]
    table("Examples/s", ["10,000 events", "250,000 events"], rows)


if __name__ == "__main__":
    given = arguments(__doc__, ["commands", "requests", "training"]).parse_args()
    for part in given.only:
        globals()[part](given)
