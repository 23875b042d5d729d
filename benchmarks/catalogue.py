"""What an item table, event types and users add: on public shops, and on a simulated million items."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd

import sessionrank
from harness import arguments, command, percent, run, session_job, table
from service import click_requests, median_ms, running, saved, wrk
from sessionrank.artifacts.model_folder import open_model_folder
from sessionrank.data.prepared import PreparedClicks
from sessionrank.evaluation.metrics import rank_metrics, target_ranks
from sessionrank.tasks.recommend.held_out import held_out
from sessionrank.tasks.recommend.ranker import ClickRanker

SEEDS = range(3)
IDS_ALONE = "data.use_events=false"


def shop(given, name):
    folder = given.data / "shops" / name
    return f"data.path={folder}/events.parquet", f"data.items={folder}/items.parquet"


def seeds(given, name, *words):
    return [run(given.out / f"{name}-{seed}", *words, f"train.seed={seed}") for seed in SEEDS[: given.seeds]]


def mean(runs, metric, system="final", part=None):
    figures = (r["test"]["slices"][part] if part else r["test"] for r in runs)
    return percent(np.mean([each["systems"][system][metric] for each in figures]))


def leave_one_out(path, items):
    return path, items, "data.columns.session=user_id", "data.split=leave-one-out"


def histories(events):
    """Each user's items in order."""
    return events.sort_values(["user_id", "position"]).groupby("user_id")["item_id"].agg(list).tolist()


def before_the_refresh(folder):
    """The test figures of `train.refresh=false`, whose network and ELM a finished run still holds."""
    prepared = PreparedClicks(next((folder / "prepared").iterdir()))
    ranker, ranks = ClickRanker.open(open_model_folder(folder)), {"final": [], "first_stage": []}
    ranker = replace(ranker, catalogue=prepared.path / "train", weights=folder / "checkpoints/train.safetensors")
    for examples in (piece.examples(ranker) for piece in held_out(prepared, "test")):
        tops = ranker.recommender.top(examples.prefixes, [ranker.served, "first_stage"], 21)
        for name, system in zip(ranks, (ranker.served, "first_stage"), strict=True):
            ranks[name].append(target_ranks(*tops[system], examples.targets))
    metrics = {name: rank_metrics(np.concatenate(parts)) for name, parts in ranks.items()}
    return {"test": {"systems": {name: {k: v.mean() for k, v in each.items()} for name, each in metrics.items()}}}


def beauty(given):
    runs, rows = seeds(given, "beauty", *leave_one_out(*shop(given, "amazon-beauty"))), []
    earlier = [before_the_refresh(given.out / f"beauty-{seed}") for seed in range(len(runs))]
    for name, own in {"Default": runs, "No pass over the validation clicks": earlier}.items():
        rows.append(
            [name, *(mean(own, m, system) for system in ("final", "first_stage") for m in ("hr@10", "ndcg@10"))]
        )
    table(f"Amazon Beauty, {max(r['seconds'] for r in runs):.0f} s", ["HR@10", "nDCG@10", "Network alone", ""], rows)


def without_cold_items(events, path, seed=0):
    """Writes each user's clicks but the last, less a random tenth of the items. Returns those items."""
    items = np.sort(events["item_id"].unique())
    cold = np.random.default_rng(seed).choice(items, len(items) // 10, replace=False)
    is_last = events["position"] == events.groupby("user_id")["position"].transform("max")
    events[~is_last & ~events["item_id"].isin(cold)].to_parquet(path)
    return cold


def cold(given):
    """A request holds all of a user's clicks but the last, cold ones included."""
    events, log = pd.read_parquet(given.data / "shops/amazon-beauty/events.parquet"), given.out / "beauty-cold.parquet"
    taken_out, users = without_cold_items(events, log), histories(events)
    job = leave_one_out(f"data.path={log}", shop(given, "amazon-beauty")[1])
    seeds(given, "cold", *job, "data.test_fraction=0", f"data.cache={given.out}/cache")
    is_cold, hits, shares = np.isin([user[-1] for user in users], taken_out), [], []
    for seed in SEEDS[: given.seeds]:
        model = sessionrank.load(given.out / f"cold-{seed}")
        replies = model.answer([model.parse({"items": user[:-1], "k": 10}) for user in users])
        lists = np.array([reply["items"] for reply in replies], int)
        hits.append((lists == np.array([user[-1] for user in users])[:, None]).any(1))
        shares.append(np.isin(lists, taken_out).mean())
    hits = np.mean(hits, 0)
    row = [
        f"{is_cold.sum():,} cold targets",
        *map(percent, (hits[is_cold].mean(), hits[~is_cold].mean(), np.mean(shares))),
    ]
    table("Beauty, a tenth cold", ["HR@10, cold", "Others", "Cold share of the lists"], [row])


def categories(given, name):
    runs = seeds(
        given, f"{name}-items", *session_job(given.data, name), f"data.items={given.data}/sessions/{name}/items.parquet"
    )
    row = [
        name,
        mean(runs, "hr@20"),
        mean(runs, "mrr@20"),
        mean(runs, "hr@20", part="new"),
        f"{runs[0]['seconds']:.0f}",
    ]
    table("With categories", ["HR@20", "MRR@20", "HR@20, new to the session", "Seconds"], [row])


def tmall(given):
    categories(given, "tmall")


def diginetica(given):
    categories(given, "diginetica")


def ladder(given, name, variants, slices):
    """Each variant beside the first."""
    rows = []
    for number, (title, words) in enumerate(variants.items()):
        runs = seeds(given, f"{name}{number}", *words)
        pairs = ([given.out / f"{name}{at}-{seed}" for at in (0, number)] for seed in SEEDS[: given.seeds])
        p = max(sessionrank.compare(pair, ["hr@20"])[-1]["p_value"] for pair in pairs)
        figures = [mean(runs, "hr@20"), mean(runs, "mrr@20"), *(mean(runs, "hr@20", part=part) for part in slices)]
        rows.append([title, *figures, f"{p:.2g}" if number else ""])
    sizes = [f"{part} ({runs[0]['test']['slices'][part]['examples']:,})" for part in slices]
    table(f"{name}, {runs[0]['test']['examples']:,} examples", ["HR@20", "MRR@20", *sizes, "Largest p"], rows)


def retailrocket(given):
    log, items = shop(given, "retailrocket-week")
    variants = {"Ids alone": [log, IDS_ALONE], "Categories, event types and users": [log, items, "data.history=user"]}
    ladder(given, "retailrocket", variants, ("new", "cold", "addtocart", "transaction"))


def online_retail(given):
    log, items = shop(given, "online-retail")
    variants = {"Ids alone": [log], "Descriptions and prices": [log, items]}
    ladder(given, "online-retail", variants | {"Those and customers": [log, items, "data.history=user"]}, ("cold",))


def cost(given):
    """On a simulated shop with two categories, a title and a price, and no event types."""
    log, items, rows = given.out / "cost.csv", given.out / "cost-items.csv", []
    command("simulate", log, "--catalogue", items, "--sessions", 40_000, "--items", 20_000)
    job = [f"data.path={log}", IDS_ALONE, "train.epochs=1", "data.validation_limit=8000", "data.test_fraction=0.01"]
    for name, words in {"ids": [], "table": [f"data.items={items}"]}.items():
        speed = run(given.out / f"cost-{name}", *job, *words)["timing"]["train_examples_per_second"]
        (model := sessionrank.load(given.out / f"cost-{name}")).warm_up()
        took = median_ms(lambda body, model=model: model.recommend(**body), click_requests(log)[:2000])
        rows.append([name, f"{speed:,.0f}", f"{took:.2f}"])
    table("", ["Examples/s", "`recommend`, ms"], rows)


def million(given):
    log, items = given.out / "million.csv", given.out / "million-items.csv"
    command("simulate", log, "--catalogue", items, "--sessions", 60_000, "--items", 952_400)
    words = [f"data.path={log}", f"data.items={items}", f"data.text_encoder={given.encoder}", "train.epochs=1"]
    metrics = run(out := given.out / "million", *words, "data.validation_limit=4000", "data.test_fraction=0.004")
    stages = metrics["timing"]["stages"]
    with running(out) as server:
        requests = saved(given.out / "million.jsonl", click_requests(log)[:2000])
        print(json.dumps(wrk(f"{server.url}/v1/recommend", requests, 1, 10)))
    row = [f"{metrics['data']['items']:,}", *(f"{x:.0f}" for x in (stages["Building sessions"], metrics["seconds"]))]
    table("Items", ["Seconds to read and embed", "In all", "GB"], [[*row, f"{metrics['peak_gb']:.1f}"]])


def filters(given):
    """On the million items: lists under a filter on price, and `update`."""
    items, model = pd.read_csv(given.out / "million-items.csv"), sessionrank.load(given.out / "million")
    model.warm_up()
    requests, rows = click_requests(given.out / "million.csv")[:200], []
    for share in (None, 0.5, 0.001):
        wanted = {"price": {"lte": items["price"].quantile(share)}} if share else {}
        took = median_ms(lambda body, wanted=wanted: model.recommend(**body, filter=wanted), requests)
        rows.append([f"`recommend`, {f'a filter passes {share:.1%}' if share else 'no filter'}", f"{took:.1f} ms"])
    new = items[:1000].assign(item_id="new-" + items["item_id"], title="New " + items["title"])
    new.to_csv(changes := given.out / "changes.csv", index=False)
    shutil.rmtree(out := given.out / "updated", ignore_errors=True)
    took = command("update", given.out / "million", "--items", changes, "--out", out)
    table("A million items", ["Time"], [*rows, ["`update` with 1,000 new items", f"{took:.1f} s"]])


if __name__ == "__main__":
    parts = [beauty, cold, tmall, diginetica, retailrocket, online_retail, cost, million, filters]
    parser = arguments(__doc__, [part.__name__ for part in parts])
    parser.add_argument("--seeds", type=int, default=len(SEEDS))
    parser.add_argument("--encoder", default="auto", help="for the million items")
    given = parser.parse_args()
    for part in given.only:
        globals()[part](given)
