"""Training on one GPU: our next-item networks beside the peers, and COCA. It needs no Ray."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from curves import Sessions, add_peer_options, ours, peer_curves, report
from harness import arguments, table
from sessionrank.tasks.search.encoders import fetch_encoder, load_encoder, load_tokens
from sessionrank_models.search.cases import Case, Document, Turn
from sessionrank_models.search.coca import CocaConfig
from sessionrank_models.search.systems import network_scores
from sessionrank_models.search.terms import Statistics
from sessionrank_models.step import Stepper

NETWORKS = ["gru4rec", "sasrec", "narm", "mhgnn-li"]
QUERIES = 16


def inscit(data):
    """Each query that has a relevant candidate, with its grades."""
    for queries in pd.read_parquet(data / "search/inscit/sessions.parquet")["queries"]:
        turns = [
            Turn(q["query"], tuple(Document(r["id"], r["title"], r["text"]) for r in q["results"])) for q in queries
        ]
        for at, (query, turn) in enumerate(zip(queries, turns, strict=True)):
            if (grades := np.array([result["grade"] or 0 for result in query["results"]], np.float32)).any():
                yield Case(tuple(turns[:at]), turn.query, turn.results), grades


def coca(given):
    config, (cases, grades) = CocaConfig(encoder=given.encoder), zip(*inscit(given.data), strict=True)
    with tempfile.TemporaryDirectory() as root:
        fetch_encoder(config.encoder, folder := Path(root, "encoder"))
        tokens = load_tokens(folder)
        statistics = Statistics.of(cases[0].candidates, ())
        network = config.network(load_encoder(folder, tokens), statistics).to(given.device)
    examples = [replace(config.example(c, tokens, statistics), labels=g) for c, g in zip(cases, grades, strict=True)]
    stepper, speeds = Stepper(network, seed=0), []
    works = (
        lambda batch: stepper.step(batch, len(batch), 0, config.LEARNING_RATE).item(),
        lambda batch: network_scores(network.eval(), batch, "auto"),
    )
    for work in works * 2:  # the first round warms up
        started = time.perf_counter()
        for first in range(0, len(examples), QUERIES):
            work(examples[first : first + QUERIES])
        speeds.append(f"{sum(map(len, grades)) / (time.perf_counter() - started):,.0f}")
    table("INSCIT", ["Trained pairs/s", "Scored pairs/s"], [["COCA", *speeds[2:]]])


def main():
    parser = add_peer_options(arguments(__doc__, [*NETWORKS, "coca"]), seconds=60)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--encoder", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    given = parser.parse_args()
    sessions, names = Sessions(given.data), [name for name in given.only if name in NETWORKS]
    for name in names:  # loads CUDA's and Numba's kernels
        ours(sessions, given.device, name, epochs=1)
    own = {name: ours(sessions, given.device, name) for name in names}
    report(f"Diginetica, {torch.cuda.get_device_name(given.device)}", own, peer_curves(sessions, given.device, given))
    if "coca" in given.only:
        coca(given)


if __name__ == "__main__":
    main()
