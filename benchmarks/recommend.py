"""Test figures, time and memory of whole `recommend` jobs."""

import numpy as np

from harness import arguments, percent, run, session_job, table

METRICS = ("hr@10", "mrr@10", "hr@20", "mrr@20")
SYSTEMS = ("final", "first_stage", "session_knn", "repeat", "popularity")
LOGS = {
    "yoochoose": ["yoochoose-100k.tsv"],
    "e-shop": ["e-shop-clothing-2008.csv.gz", "data.columns.item=page 2 (clothing model)"],
}


def row(name, runs, system="final"):
    """The mean figures of some runs, and the cost of the first."""
    figures = [percent(np.mean([r["test"]["systems"][system][metric] for r in runs])) for metric in METRICS]
    cost = [f"{runs[0]['seconds']:.0f}", f"{runs[0]['peak_gb']:.1f}"] if system == "final" else ["", ""]
    return [name, *figures, *cost]


def report(name, runs, *more_rows):
    title = f"{name}, {runs[0]['test']['examples']:,} examples"
    table(title, [*METRICS, "Seconds", "GB"], [*(row(system, runs, system) for system in SYSTEMS), *more_rows])
    for r in runs:
        figures, interval = r["test"]["systems"]["final"], r["test"]["intervals"]["final"]["hr@20"]
        print(r["served"], *(percent(figures[metric]) for metric in METRICS), [percent(end) for end in interval])


def main():
    given = arguments(__doc__, ["tmall", "diginetica", *LOGS]).parse_args()
    for name in given.only:
        if name in LOGS:
            file, *words = LOGS[name]
            report(name, [run(given.out / name, f"data.path={given.data}/click-logs/{file}", *words)])
            continue
        job = session_job(given.data, name)
        seeds = [run(given.out / f"{name}-{seed}", *job, f"train.seed={seed}") for seed in range(3)]
        rows = [row("`rerank.name=none`", [run(given.out / f"{name}-alone", *job, "rerank.name=none")])]
        if name == "tmall":
            two = run(given.out / "tmall-two-workers", *job, "rerank.name=none", "train.workers=2")
            rows.append(row("the same on two workers", [two]))
        report(name, seeds, *rows)


if __name__ == "__main__":
    main()
