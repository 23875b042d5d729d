"""Ranking held-out sessions with every system of a ranker, in parallel."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank import storage
from sessionrank.data.items.encoding import read_titles
from sessionrank.evaluation.examples import RANKS, SAMPLES, content_digest, sample_rows
from sessionrank.evaluation.metrics import UNLISTED, Figures, rank_metrics, sliced, summarise, target_ranks
from sessionrank.logger import Update
from sessionrank.runtime.datasets import map_pieces
from sessionrank.tasks.recommend.held_out import HeldOut
from sessionrank.tasks.recommend.ranker import ClickRanker
from sessionrank_models.arrays import Array, Ragged, offsets_of
from sessionrank_models.recommend.prefixes import MAX_CLICKS, Examples

SHORT_SESSION = 5
POPULAR_SHARE = 0.2
COLD_DEPTH = 20


@dataclass(frozen=True)
class ScoredClicks:
    pieces: Sequence[HeldOut]
    examples: pa.Table
    """Each example's session and position, what kind of target it has, and its rank by each system."""
    best_places: dict[str, Array]
    """For each system, the best place (from 1) at which each item of the catalogue was listed."""
    samples: list[dict[str, Any]]
    cold_shares: Counter[str]
    """For each system, the share of cold items in each list, summed."""
    events: tuple[str, ...]
    event_worth: tuple[float, ...]
    served: str | None = None

    @staticmethod
    def concat(parts: Sequence["ScoredClicks"]) -> "ScoredClicks":
        firsts = offsets_of(np.array([sum(len(piece.rows) for piece in part.pieces) for part in parts]))
        tables = [
            part.examples.set_column(0, "session", pa.array(part.examples["session"].to_numpy() + first))
            for part, first in zip(parts, firsts, strict=False)
        ]
        places = {name: np.minimum.reduce([part.best_places[name] for part in parts]) for name in parts[0].best_places}
        pieces, samples = [x for part in parts for x in part.pieces], [x for part in parts for x in part.samples]
        examples, cold = pa.concat_tables(tables), sum((part.cold_shares for part in parts), Counter[str]())
        return replace(
            parts[0], pieces=pieces, examples=examples, best_places=places, samples=samples, cold_shares=cold
        )

    def served_by(self, system: str) -> "ScoredClicks":
        return replace(self, served=system, best_places={"final": self.best_places[system], **self.best_places})

    def beside(self, name: str, other: "ScoredClicks", system: str) -> "ScoredClicks":
        """With one more system: another ranker's, on the same examples."""
        examples = self.examples.append_column(name, other.examples[system])
        return replace(self, examples=examples, best_places=self.best_places | {name: other.best_places[system]})

    def figures(self, cutoffs: Sequence[int]) -> Figures:
        columns = {name: self.served if name == "final" else name for name in self.best_places}
        return {name: rank_metrics(self.examples[column].to_numpy(), cutoffs) for name, column in columns.items()}

    def weighted(self, metric: str, cutoffs: Sequence[int]) -> dict[str, Array]:
        """Each system's metric on each example, times what the example's target is worth. The worths average 1."""
        worth = np.array(self.event_worth)[self.examples["event"].to_numpy()] if self.event_worth else np.ones(1)
        return {name: figures[metric] * worth / (worth.mean() or 1) for name, figures in self.figures(cutoffs).items()}

    def report(self, cutoffs: Sequence[int], results: Path | None) -> dict[str, Any]:
        names = ("session", "position", "known", "repeated", "popular")
        sessions, position, known, repeated, popular = (self.examples[name].to_numpy() for name in names)
        summary = summarise(figures := self.figures(cutoffs), sessions)
        for name, places in self.best_places.items():
            summary["systems"][name] |= {f"coverage@{k}": float((places <= k).mean()) for k in cutoffs}
        short = position <= SHORT_SESSION
        masks = {
            "short": short,
            "long": ~short,
            "repeat": repeated,
            "new": ~repeated,
            "popular": popular,
            "rare": ~popular,
            "cold": self.examples["cold"].to_numpy(),
        }
        for number, event in enumerate(self.events if len(self.events) > 1 else (), 1):
            masks[f"event {event}" if event in masks else event] = self.examples["event"].to_numpy() == number
        if any(self.cold_shares.values()):
            summary["cold_share"] = self.cold_shares[self.served or "first_stage"] / len(sessions)
        summary |= {"sessions": len(np.unique(sessions)), "unknown_targets": int((~known).sum())}
        summary["slices"] = sliced(figures, masks)
        if results:
            storage.write_table(results / RANKS, self.examples)
            content = (piece.sessions().select(["first_target", "items"]).to_pydict() for piece in self.pieces)
            summary["digest"] = content_digest(zip(*columns.values(), strict=True) for columns in content)
            summary["samples"] = self.samples[:: max(len(self.samples) // SAMPLES, 1)][:SAMPLES]
        return summary


def rank_held_out(ranker: ClickRanker, pieces: Sequence[HeldOut], depth: int, update: Update) -> ScoredClicks:
    return ScoredClicks.concat(map_pieces(pieces, partial(_rank_piece, ranker, depth), update))


def _rank_piece(ranker: ClickRanker, depth: int, piece: HeldOut) -> ScoredClicks:
    vocabulary, recommender = ranker.vocabulary, ranker.recommender
    examples = piece.examples(ranker)
    columns = {"session": examples.session, "position": examples.position, "known": examples.targets >= 0}
    counts, clicks = vocabulary.counts, examples.prefixes.last(MAX_CLICKS).this_session()
    columns["repeated"] = clicks.find(Ragged.of_matrix(examples.targets[:, None])) >= 0
    columns["popular"] = (counts[examples.targets] > np.quantile(counts, 1 - POPULAR_SHARE)) & columns["known"]
    columns["cold"] = (counts[examples.targets] == 0) | ~columns["known"]
    columns["event"], places, cold_shares = examples.events, {}, Counter[str]()
    lists = recommender.top(examples.prefixes, recommender.systems, depth + 1)
    for system, (items, scores) in lists.items():
        columns[system] = target_ranks(items, scores, examples.targets)
        cold_shares[system] = (counts[items[:, :COLD_DEPTH]] == 0).mean(1).sum()
        places[system] = np.full(len(vocabulary), UNLISTED, np.int16)
        for place in reversed(range(items.shape[1])):
            places[system][items[:, place]] = place + 1
    samples = _samples(ranker, piece, examples, lists[ranker.served][0])
    return ScoredClicks(
        [piece], pa.table(columns), places, samples, cold_shares, ranker.signals.events, ranker.event_worth
    )


def _samples(ranker: ClickRanker, piece: HeldOut, examples: Examples, lists: Array) -> list[dict[str, Any]]:
    """Items go by their titles, where the item table has them."""
    sessions, ids, titles, samples = piece.sessions()["items"], ranker.vocabulary.ids, read_titles(ranker.catalogue), []

    def shown(items: list[str]) -> list[str]:
        found = [None] * len(items) if titles is None else titles.take(pc.index_in(pa.array(items), ids)).to_pylist()
        return [str(title or item) for title, item in zip(found, items, strict=True)]

    for row in sample_rows(len(examples)):
        clicks = sessions[examples.session[row]].as_py()[: examples.position[row] + 1][-11:]
        top = ids.take(lists[row, :10]).to_pylist()
        *given, wanted = shown(clicks)
        ranked = [[title, int(item == clicks[-1])] for title, item in zip(shown(top), top, strict=True)]
        samples.append({"given": given, "wanted": wanted, "ranked": ranked})
    return samples
