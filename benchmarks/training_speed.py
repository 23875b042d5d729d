"""Training speed on Diginetica: MHGNN-LI through `sessionrank run`, beside RecBole and RecTools."""

import pandas as pd

from harness import arguments, peer_result, run, session_job, table

PEERS = {
    "RecBole NARM": ("recbole", "NARM"),
    "RecBole GRU4Rec": ("recbole", "GRU4Rec"),
    "RecTools SASRec, 128 negatives": ("rectools", "128"),
}
SECONDS = 15


def main():
    given = arguments(__doc__).parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    clicks, speeds = given.out / "diginetica.csv", {}
    frame = pd.read_parquet(given.data / "sessions/diginetica/train.parquet")
    frame[["session_id", "position", "item_id"]].to_csv(clicks, index=False)
    for name, (peer, setting) in PEERS.items():
        speeds[name] = peer_result(peer, given.out, setting, clicks, SECONDS)["examples_per_second"]
    metrics = run(given.out / "diginetica-alone", *session_job(given.data, "diginetica"), "rerank.name=none")
    ours = speeds["sessionrank MHGNN-LI"] = metrics["timing"]["train_examples_per_second"]
    rows = [(name, f"{speed:,.0f}", f"{ours / speed:.1f}x") for name, speed in speeds.items()]
    table("Model", ["Examples/s", "sessionrank's lead"], rows)


if __name__ == "__main__":
    main()
