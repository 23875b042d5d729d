"""Ranking held-out sessions with every system of a ranker, in parallel."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank import storage
from sessionrank.data.items.encoding import read_titles
from sessionrank.evaluation.examples import RANKS, SAMPLES, Spool, content_digest, sample_rows
from sessionrank.evaluation.metrics import UNLISTED, Figures, GroupSums, rank_metrics, target_ranks
from sessionrank.logger import Update
from sessionrank.runtime.datasets import Pieces
from sessionrank.tasks.recommend.held_out import HeldOut
from sessionrank.tasks.recommend.ranker import ClickRanker
from sessionrank_models.arrays import Array, Ragged, offsets_of
from sessionrank_models.recommend.prefixes import MAX_CLICKS, Examples

SHORT_SESSION = 5
POPULAR_SHARE = 0.2
COLD_DEPTH = 20


@dataclass
class Listings:
    """What is kept of the lists themselves."""

    best_places: dict[str, Array] = field(default_factory=dict)
    """For each system, the best place (from 1) at which each item of the catalogue was listed."""
    samples: list[dict[str, Any]] = field(default_factory=list)
    cold_shares: Counter[str] = field(default_factory=Counter)
    """For each system, the share of cold items in each list, summed."""

    def add(self, other: "Listings") -> None:
        for name, places in other.best_places.items():
            self.best_places[name] = np.minimum(places, self.best_places.get(name, places))
        self.samples += other.samples
        self.cold_shares += other.cold_shares


@dataclass(frozen=True)
class ScoredClicks:
    """A report reads one piece's examples at a time, so a test part may be larger than the driver's memory."""

    pieces: Sequence[HeldOut]
    examples: Spool
    """Each example's session and position, what kind of target it has, and its rank by each system."""
    listings: Listings
    events: tuple[str, ...]
    event_worth: tuple[float, ...]
    served: str | None = None

    @staticmethod
    def concat(parts: Sequence["ScoredClicks"]) -> "ScoredClicks":
        (whole,) = parts  # a click log has no folds
        return whole

    def served_by(self, system: str) -> "ScoredClicks":
        return replace(self, served=system)

    @property
    def systems(self) -> dict[str, str]:
        """Each with its column."""
        return ({"final": self.served} if self.served else {}) | {name: name for name in self.listings.best_places}

    def beside(self, name: str, other: "ScoredClicks", system: str) -> "ScoredClicks":
        """With one more system: another ranker's, on the same examples."""
        pairs = zip(self.examples, other.examples, strict=True)
        places = self.listings.best_places | {name: other.listings.best_places[system]}
        examples = Spool(ours.append_column(name, theirs[system]) for ours, theirs in pairs)
        return replace(self, examples=examples, listings=replace(self.listings, best_places=places))

    def weighted(self, metric: str) -> dict[str, Array]:
        """Each system's metric on each example, times what the example's target is worth. The worths average 1."""
        figures = self._figures(examples := pa.concat_tables(self.examples), [int(metric.partition("@")[2])])
        worth = self._worth(examples)
        return {name: values[metric] * worth / (worth.mean() or 1) for name, values in figures.items()}

    def report(self, cutoffs: Sequence[int], metric: str, results: Path | None) -> dict[str, Any]:
        sums, counts, totals = GroupSums(), dict[str, Array](), Counter[str]()
        for examples in self.examples:
            sums.add(self._figures(examples, cutoffs), sessions := examples["session"].to_numpy())
            totals.update(sessions=len(np.unique(sessions)), unknown_targets=(~examples["known"].to_numpy()).sum())
            ranks = [examples[column].to_numpy().clip(max=cutoffs[-1] + 1) - 1 for column in self.systems.values()]
            for name, weights in (self._slices(examples) | {"": self._worth(examples)}).items():
                counts[name] = counts.get(name, 0) + np.array([np.bincount(x, weights, cutoffs[-1] + 1) for x in ranks])
        summary, weighted = sums.summary(), self._means(counts.pop(""), cutoffs)
        for name, column in self.systems.items():
            places = self.listings.best_places[column]
            summary["systems"][name] |= {f"coverage@{k}": float((places <= k).mean()) for k in cutoffs}
        if any(self.listings.cold_shares.values()):
            summary["cold_share"] = self.listings.cold_shares[self.served or "first_stage"] / summary["examples"]
        summary |= {name: int(total) for name, total in totals.items()}
        summary["slices"] = {
            name: {"examples": int(found[0].sum()), "systems": self._means(found, cutoffs)}
            for name, found in counts.items()
        }
        if self.event_worth:
            summary["weighted"] = {name: {metric: weighted[name][metric] if weighted else 0.0} for name in self.systems}
        if results:
            storage.write_table(results / RANKS, next(tables := iter(self.examples)), tables)
            content = (piece.sessions().select(["first_target", "items"]).to_pydict() for piece in self.pieces)
            summary["digest"] = content_digest(zip(*columns.values(), strict=True) for columns in content)
            summary["samples"] = (samples := self.listings.samples)[:: max(len(samples) // SAMPLES, 1)][:SAMPLES]
        return summary

    def _figures(self, examples: pa.Table, cutoffs: Sequence[int]) -> Figures:
        return {name: rank_metrics(examples[column].to_numpy(), cutoffs) for name, column in self.systems.items()}

    def _worth(self, examples: pa.Table) -> Array:
        return np.array(self.event_worth)[examples["event"].to_numpy()] if self.event_worth else np.ones(len(examples))

    def _slices(self, examples: pa.Table) -> dict[str, Array]:
        repeated, popular, cold = (examples[name].to_numpy() for name in ("repeated", "popular", "cold"))
        short = examples["position"].to_numpy() <= SHORT_SESSION
        masks = {"short": short, "long": ~short, "repeat": repeated, "new": ~repeated}
        masks |= {"popular": popular, "rare": ~popular, "cold": cold}
        for number, event in enumerate(self.events if len(self.events) > 1 else (), 1):
            masks[f"event {event}" if event in masks else event] = examples["event"].to_numpy() == number
        return masks

    def _means(self, counts: Array, cutoffs: Sequence[int]) -> dict[str, dict[str, float]]:
        """From each system's number of examples at each rank."""
        gains = rank_metrics(np.arange(1, counts.shape[1] + 1), cutoffs)
        return {
            system: {name: float(gain @ own / own.sum()) for name, gain in gains.items()}
            for system, own in zip(self.systems, counts, strict=True)
            if own.any()
        }


def rank_held_out(ranker: ClickRanker, pieces: Sequence[HeldOut], depth: int, update: Update) -> ScoredClicks:
    listings, firsts = Listings(), offsets_of(np.array([len(piece.rows) for piece in pieces]))

    def tables() -> Iterator[pa.Table]:
        for number, (examples, own) in enumerate(Pieces.of(pieces).map(partial(_rank_piece, ranker, depth))):
            listings.add(own)
            update(number + 1, len(pieces), "")
            yield examples.set_column(0, "session", pc.add(examples["session"], firsts[number]))

    return ScoredClicks(pieces, Spool(tables()), listings, ranker.signals.events, ranker.event_worth)


def _rank_piece(ranker: ClickRanker, depth: int, piece: HeldOut) -> tuple[pa.Table, Listings]:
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
    return pa.table(columns), Listings(places, samples, cold_shares)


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
