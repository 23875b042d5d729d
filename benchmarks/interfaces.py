"""Every command, Python call and route, on a small and a large input. No default was chosen on these logs."""

import shutil
import time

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
    rows = {"`simulate`": command("simulate", whole, "--sessions", sessions, "--items", items, "--seed", 7)}
    header, *lines = whole.read_text().splitlines(keepends=True)
    out.mkdir()
    (log := out / "log.csv").write_text("".join([header, *lines[: len(lines) * 9 // 10]]))
    later_ones = (line for line in lines[len(lines) * 9 // 10 :] if int(line.partition(",")[0]) > 0.91 * sessions)
    (later := out / "later.csv").write_text("".join([header, *later_ones]))
    requests = saved(out / "requests.jsonl", click_requests(later))
    job, model = [f"data.path={log}", "train.epochs=1"], out / "run"
    rows |= {
        "`--help`": command("--help"),
        "`inspect`": command("inspect", log),
        "`sessionrank.inspect`": seconds(sessionrank.inspect, log),
        "`run`, one epoch": command("run", *job, "--out", model),
        "`run`, finished already": command("run", *job, "--out", model),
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


def requests(given):
    """A usual request of each task, and the largest that is allowed."""
    run(bert := given.out / "trec-coca", *search_job(given.data, "trec-coca"))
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
            calls = {
                f"`load().{task}`": lambda body, call=getattr(loaded, task): call(**body),  # noqa: B008
                f"`POST /v1/{task}`": lambda body, task=task: http.post(f"/v1/{task}", json=body).raise_for_status(),
            }
            rows += [
                [name, *(f"{median_ms(call, b):,.1f} ms" for b in (bodies, [largest]))] for name, call in calls.items()
            ]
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
