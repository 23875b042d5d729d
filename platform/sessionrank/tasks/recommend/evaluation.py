"""Ranking held-out sessions with every system of a saved model, in parallel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sessionrank.cluster.datasets import map_pieces
from sessionrank.evaluation.metrics import CUTOFFS, DEPTH, means, rank_metrics, summarise, target_ranks
from sessionrank.progress import Update
from sessionrank.serving.model_folder import ModelFolder
from sessionrank.tasks.recommend.course import VALIDATION_METRIC
from sessionrank.tasks.recommend.held_out import HeldOut
from sessionrank.tasks.recommend.model import RecommendModel
from sessionrank_models.arrays import Array, offsets_of

SHORT_SESSION = 5


@dataclass(frozen=True)
class Ranked:
    """For each example its session, position, whether its target is known, and its rank by each system."""

    examples: pa.Table
    best_places: dict[str, Array]
    """For each system, the best place (from 1) at which each item of the catalogue was listed."""


def rank_held_out(folder: ModelFolder, pieces: Sequence[HeldOut], update: Update) -> Ranked:
    results = map_pieces(pieces, partial(_rank_piece, folder=folder), update)
    firsts = offsets_of(np.array([len(piece.rows) for piece in pieces]))
    tables = [
        result.examples.set_column(0, "session", pa.array(result.examples["session"].to_numpy() + first))
        for result, first in zip(results, firsts, strict=False)
    ]
    places = {system: np.minimum.reduce([r.best_places[system] for r in results]) for system in results[0].best_places}
    return Ranked(pa.concat_tables(tables), places)


def _rank_piece(piece: HeldOut, folder: ModelFolder) -> Ranked:
    model = RecommendModel(folder)
    examples = piece.examples(model.vocabulary)
    columns = {"session": examples.session, "position": examples.position, "known": examples.targets >= 0}
    places = {}
    for system, (items, scores) in model.recommender.top(examples.prefixes, model.recommender.systems, DEPTH).items():
        columns[system] = target_ranks(items, scores, examples.targets)
        places[system] = np.full(len(model.vocabulary), DEPTH, np.int8)
        for place in reversed(range(items.shape[1])):
            places[system][items[:, place]] = place + 1
    return Ranked(pa.table(columns), places)


def mean_score(ranked: Ranked, system: str) -> float:
    return float(rank_metrics(ranked.examples[system].to_numpy())[VALIDATION_METRIC].mean())


def best_system(ranked: Ranked) -> str:
    """By the validation metric. A tie goes to the two stages, and then to the first stage."""
    return max(ranked.best_places, key=partial(mean_score, ranked))


def report(ranked: Ranked, served: str) -> dict[str, Any]:
    """The `test` or `validation` section of `metrics.json`."""
    sources = {"final": served} | {system: system for system in ranked.best_places}
    figures = {name: rank_metrics(ranked.examples[system].to_numpy()) for name, system in sources.items()}
    sessions, short = (
        ranked.examples["session"].to_numpy(),
        ranked.examples["position"].to_numpy() <= SHORT_SESSION,
    )
    summary = summarise(figures, sessions)
    for name, system in sources.items():
        summary["systems"][name] |= {f"coverage@{k}": float((ranked.best_places[system] <= k).mean()) for k in CUTOFFS}
    slices = {
        name: {"examples": int(where.sum()), "systems": means(figures, where) if where.any() else {}}
        for name, where in (("short", short), ("long", ~short))
    }
    unknown = int((~ranked.examples["known"].to_numpy()).sum())
    return {"sessions": len(np.unique(sessions)), "unknown_targets": unknown, **summary, "slices": slices}
