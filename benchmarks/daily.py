"""A warm start on one new day of Diginetica, beside a full run on all its days."""

import pandas as pd

import sessionrank
from harness import arguments, percent, run, session_job, table

DAY = 2280
"""Sessions: a seventh of the test set, which is a week."""


def main():
    given = arguments(__doc__).parse_args()
    folder, out = given.data / "sessions/diginetica", given.out
    clicks = pd.read_parquet(folder / "train.parquet")
    is_new = clicks["session_id"] >= clicks["session_id"].unique()[-DAY]
    clicks[~is_new].to_parquet(out / "before.parquet"), clicks[is_new].to_parquet(out / "day.parquet")
    run(out / "before", f"data.path={out}/before.parquet", "data.test_fraction=0")
    daily = run(out / "daily", f"data.path={out}/day.parquet", f"train.init_from={out}/before")
    full = run(out / "diginetica-0", *session_job(given.data, "diginetica"), "train.seed=0")
    seconds = {"before": "", "daily": f"{daily['seconds']:.0f}"}
    rows = [
        (name, sessionrank.evaluate(out / name, folder / "test.parquet", quiet=True), took)
        for name, took in seconds.items()
    ]
    rows.append(("full", full, f"{full['seconds'] - full['timing']['stages']['Evaluating on test']:.0f}"))
    table(
        "Model",
        ["HR@20", "MRR@20", "Seconds, without that test"],
        [[name, *(percent(m["test"]["systems"]["final"][k]) for k in ("hr@20", "mrr@20")), s] for name, m, s in rows],
    )


if __name__ == "__main__":
    main()
