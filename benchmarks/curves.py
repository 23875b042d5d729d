"""A model's validation MRR@20 against its seconds of training, for ours and for the peers. It needs no Ray."""

import json
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from harness import peer_result, table
from sessionrank.config.sections import TrainConfig
from sessionrank.evaluation.metrics import rank_metrics, target_ranks
from sessionrank.training.loop import Loop
from sessionrank.training.phases import Phase, TrainingData, auto_batch_size
from sessionrank_models.arrays import Ragged
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.inputs import TrainingExamples
from sessionrank_models.recommend.prefixes import Examples
from sessionrank_models.recommend.recommender import Recommender
from sessionrank_models.registry import built_in

VALIDATING = {"diginetica": 8000, "tmall": 1000, "yoochoose": 3000}
"""So many of the last training sessions. Items that the others lack are left out of them, as the peers require."""
_ENTROPY = {"loss": "cross-entropy", "logq": 1.0, "layers": [100], "sample_alpha": 0.5, "dropout_p_embed": 0.4}
_FEW_SAMPLES = {"n_sample": 512, "sample_alpha": 0.2, "dropout_p_hidden": 0.2, "momentum": 0.0, "batch_size": 256}
_TUNED = {
    "GRU4Rec's own code: 100 units": ("gru4rec", _ENTROPY | {"batch_size": 512, "learning_rate": 0.1}),
    "The same with 512 negatives": ("gru4rec", _ENTROPY | _FEW_SAMPLES | {"learning_rate": 0.15}),
}
PEERS = {
    "diginetica": _TUNED
    | {
        "RecBole GRU4Rec": ("recbole", {"model": "GRU4Rec", "train_batch_size": 4096, "learning_rate": 0.003}),
        "RecTools SASRec": ("rectools", {"batch_size": 1024, "lr": 0.005}),
    },
    "yoochoose": _TUNED
    | {
        "The same with its authors' settings": ("gru4rec", {"paramfile": "yoochoose_xe_shared_best"}),
        "RecBole GRU4Rec": ("recbole", {"model": "GRU4Rec", "train_batch_size": 512, "learning_rate": 0.01}),
        "RecTools SASRec": ("rectools", {"batch_size": 128, "lr": 0.005, "loss": "softmax"}),
    },
}
"""For each data set, the peers and their settings."""


@dataclass
class Sessions:
    data: Path
    name: str = "diginetica"

    @cached_property
    def frames(self):
        """Training and validation clicks, with the items numbered from 0."""
        clicks = self._clicks()
        later = clicks["session_id"] >= clicks["session_id"].unique()[-VALIDATING[self.name]]
        clicks["item_id"] = pd.Index(clicks["item_id"][~later].unique()).get_indexer(clicks["item_id"])
        held = clicks[later & (clicks["item_id"] >= 0)]
        return clicks[~later], held[held.groupby("session_id")["item_id"].transform("size") > 1]

    def _clicks(self):
        """Sessions are numbered in time order."""
        if self.name != "yoochoose":
            return pd.read_parquet(self.data / "sessions" / self.name / "train.parquet")
        log = pd.read_csv(self.data / "click-logs/yoochoose-100k.tsv", sep="\t").sort_values("Time", kind="stable")
        log = log[log.groupby("SessionId")["Time"].transform("size") > 1]
        clicks = pd.DataFrame({"session_id": log["SessionId"].factorize()[0], "item_id": log["ItemId"].to_numpy()})
        clicks = clicks.sort_values("session_id", kind="stable")
        return clicks.assign(position=clicks.groupby("session_id").cumcount())

    @cached_property
    def rows(self):
        sizes = (frame.groupby("session_id").size().to_numpy() for frame in self.frames)
        return [
            Ragged.from_lengths(n, x["item_id"].to_numpy(np.int32)) for n, x in zip(sizes, self.frames, strict=True)
        ]


def ours(sessions, device, name, model=None, **train):
    """Through the training loop of a run. The time includes building the examples, and leaves out validation."""
    config, (learnt, held) = built_in("recommend")[name](**model or {}), sessions.rows
    counts, started = np.bincount(learnt.values), time.perf_counter()
    index, examples, asked = SessionIndex(learnt, len(counts)), Examples.of(learnt), Examples.of(held)
    inputs = config.inputs.prepare(examples.prefixes, index, examples.session)
    window = TrainingExamples(config.inputs, inputs, examples.targets, index, None, config.prefixes_together)
    building, curve = time.perf_counter() - started, []

    def network():
        (network := config.network(len(counts))).set_popularity(counts)
        return network

    def validate(network):
        top = Recommender(config, counts, index, network).top(asked.prefixes, ["first_stage"], 21)["first_stage"]
        metrics = rank_metrics(target_ranks(*top, asked.targets))
        curve.append([building + loop.state.seconds, metrics["hr@20"].mean(), metrics["mrr@20"].mean()])
        return metrics["ndcg@20"]

    batch_size = auto_batch_size(len(window), config.BATCH_SIZES)
    recipe = {"epochs": config.EPOCHS, "batch_size": batch_size, "learning_rate": config.LEARNING_RATE}
    settings, data = (
        TrainConfig(**recipe | train),
        TrainingData([len(window)], lambda _: window, network, lambda *_: validate),
    )
    with tempfile.TemporaryDirectory() as folder:
        phase = Phase("train", Path(folder), data, settings.epochs, settings.batch_size, settings.learning_rate)
        (loop := Loop(phase, settings, torch.device(device), lambda status: None)).run()
    return {"epoch": len(window), "curve": curve}


def theirs(sessions, device, out, peer, settings, seconds):
    """A peer trains until its validation score falls twice, or the `seconds` are over."""
    for name, frame in zip(("train", "validation"), sessions.frames, strict=True):
        frame[["session_id", "position", "item_id"]].to_csv(out / f"{name}.csv", index=False)
    return peer_result(peer, out, out, device, seconds, json.dumps(settings))


def speed(result):
    """Examples a second, in the median epoch. The first also pays for what is compiled or loaded once."""
    return result.get("speed") or result["epoch"] / np.median(np.diff([0, *(point[0] for point in result["curve"])]))


def report(title, own, peers):
    """Each model's best epoch by MRR@20, and for a peer how soon any of ours was as good."""
    rows = []
    for name, result in (own | peers).items():
        row = [name, f"{speed(result):,.0f}", "", "", ""]
        if result["curve"]:
            seconds, hr, mrr = max(result["curve"], key=lambda point: point[2])
            matches = [(point[0], ours) for ours, each in own.items() for point in each["curve"] if point[2] >= mrr]
            match = "{:.1f} ({})".format(*min(matches)) if matches else "never"
            row[2:] = f"{100 * hr:.2f} / {100 * mrr:.2f}", f"{seconds:.1f}", match if name in peers else ""
        rows.append(row)
    table(title, ["Examples/s", "Best validation HR@20 / MRR@20", "Seconds to it", "Ours, seconds to that MRR"], rows)


def add_peer_options(parser, seconds):
    parser.add_argument(
        "--peers", nargs="*", choices=sorted({peer for peer, _ in PEERS["diginetica"].values()}), default=[]
    )
    parser.add_argument("--seconds", type=float, default=seconds, help="for each peer's training")
    return parser


def peer_curves(sessions, device, given):
    """GRU4Rec's own code is not fetched: put a checkout of it on PYTHONPATH."""
    chosen = {name: job for name, job in PEERS[sessions.name].items() if job[0] in given.peers}
    return {name: theirs(sessions, device, given.out, *job, given.seconds) for name, job in chosen.items()}
