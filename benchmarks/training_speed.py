"""Training speed on Diginetica: MHGNN-LI through `sessionrank run`, beside RecBole and RecTools."""

import json
import subprocess
import venv

import pandas as pd

from harness import ROOT, arguments, run, session_job, table

PACKAGES = {"recbole": ["recbole==1.2.1", "numpy<2", "setuptools"], "rectools": ["rectools[torch]==0.19.*"]}
PEERS = {
    "RecBole NARM": ("recbole", "NARM"),
    "RecBole GRU4Rec": ("recbole", "GRU4Rec"),
    "RecTools SASRec, 128 negatives": ("rectools", "128"),
}
SECONDS = 15


def python_with(peer, folder):
    python = folder / peer / "bin/python"
    if not python.exists():
        venv.create(folder / peer, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "torch==2.13.0", *PACKAGES[peer]], check=True)
    return python


def main():
    given = arguments(__doc__).parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    clicks, speeds = given.out / "diginetica.csv", {}
    frame = pd.read_parquet(given.data / "sessions/diginetica/train.parquet")
    frame[["session_id", "position", "item_id"]].to_csv(clicks, index=False)
    for name, (peer, setting) in PEERS.items():
        script = ROOT / f"benchmarks/peers/{peer}_speed.py"
        printed = subprocess.check_output([python_with(peer, given.out), script, setting, clicks, str(SECONDS)])
        speeds[name] = json.loads(printed.splitlines()[-1])["examples_per_second"]
    metrics = run(given.out / "diginetica-alone", *session_job(given.data, "diginetica"), "rerank.name=none")
    ours = speeds["sessionrank MHGNN-LI"] = metrics["timing"]["train_examples_per_second"]
    rows = [(name, f"{speed:,.0f}", f"{ours / speed:.1f}x") for name, speed in speeds.items()]
    table("Model", ["Examples/s", "sessionrank's lead"], rows)


if __name__ == "__main__":
    main()
