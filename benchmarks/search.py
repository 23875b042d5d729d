"""Session search on INSCIT, TREC Session 2013 and THUIR, and on simulated clicks with position bias."""

import json

import sessionrank
from harness import ROOT, arguments, run, search_job, table
from sessionrank.data.search.simulation import shop_search_log

MODELS = ("coca", "hba", "cars", "session-graph")
SYSTEMS = ("final", "two_stage", "first_stage", "encoder", "bm25", "logged")
METRIC = "ndcg@10"
JOBS = ("inscit", "trec", *(f"{data}-{model}" for data in ("trec", "thuir") for model in MODELS))


def interval(bounds):
    return " to ".join(f"{bound:+.3f}" for bound in bounds)


def judged(given, name):
    """A job with no model in its name trains no network, and also runs without the session's history."""
    words = [*search_job(given.data, name), f"data.cache={given.out.parent}/cache"]
    metrics = run(given.out / name, *words)
    test, leads = metrics["test"], metrics["test"]["final_lead"]["intervals"]
    figures = [f"{test['systems'][system][METRIC]:.3f}" for system in SYSTEMS]
    paired = [interval(leads[system][METRIC]) for system in ("first_stage", "encoder", "bm25")]
    history = ""
    if "-" not in name:
        run(alone := given.out / f"{name}-alone", *words, "rerank.history=false")
        without, both = sessionrank.compare([alone, given.out / name], [METRIC], "two_stage")
        history = f"{without['value']:.3f} (p = {both['p_value']:.3f})"
    return [f"{name}, {test['examples']} queries", *figures, *paired, history, f"{metrics['seconds']:.0f}"]


def biased(given, bias):
    """Each way of learning is judged by the true grades of later searches."""
    sessions = [
        session.model_dump(mode="json", exclude_defaults=True)
        for session in shop_search_log(given.sessions, bias, given.seed)
    ]
    (log := given.out / f"bias-{bias}-{given.seed}.jsonl").write_text(
        "".join(json.dumps(session) + "\n" for session in sessions)
    )
    ways = {"raw": ["data.propensities=none"], "default": [], "grades": ["data.train_on=grades"]}
    words, row = (
        [ROOT / "jobs/search-demo.yaml", f"data.path={log}", "data.protocol=all", "data.train_on=clicks"],
        [bias],
    )
    for way, own in ways.items():
        shared = f"data.cache={given.out.parent}/cache"
        metrics = run(log.with_name(f"{log.stem}-{way}"), *words, "train.epochs=0", shared, *own)
        row.append(f"{metrics['test']['systems']['final'][METRIC]:.4f}")
    return row


def main():
    parser = arguments(__doc__, [*JOBS, "bias"])
    parser.add_argument("--sessions", type=int, default=3000, help="in the simulated log")
    parser.add_argument("--seed", type=int, default=1, help="of that log")
    given = parser.parse_args()
    leads = [f"final − {system}" for system in ("first_stage", "encoder", "bm25")]
    rows = (judged(given, name) for name in given.only if name in JOBS)
    table(METRIC, [*SYSTEMS, *leads, "two_stage without history", "Seconds"], rows)
    if "bias" in given.only:
        table("Position bias", ["Raw clicks", "Default", "True grades"], (biased(given, bias) for bias in (1.0, 0.0)))


if __name__ == "__main__":
    main()
