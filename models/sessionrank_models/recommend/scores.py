"""Scores of the whole catalogue for some prefixes. Every system answers in this form."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sessionrank_models.arrays import Array, Ragged, insert_sorted, kernel


class Scores(ABC):
    @abstractmethod
    def top(self, k: int) -> tuple[Array, Array]:
        """The best k items of each prefix and their scores, both [prefixes, k]. k is at most the catalogue."""

    @abstractmethod
    def at(self, items: Ragged) -> Array:
        """The scores of each prefix's given items, flat like `items.values`."""


class Popularity:
    """The catalogue in a strict order: by clicks, and among equals the newer item first."""

    def __init__(self, counts: Array) -> None:
        self.order = np.argsort(counts, kind="stable")[::-1].astype(np.int32)
        self.scores = np.empty(len(counts))
        """Between -1 and 0."""
        self.scores[self.order] = -np.arange(1, len(counts) + 1) / (len(counts) + 1)


@dataclass(frozen=True)
class SparseScores(Scores):
    """A positive value for some items of each prefix. Popularity breaks ties and orders all the rest."""

    items: Ragged
    values: Array
    popularity: Popularity

    def top(self, k: int) -> tuple[Array, Array]:
        rest = self.popularity
        return _sparse_top(self.items.offsets, self.items.values, self._untied(), rest.order, rest.scores, k)

    def at(self, items: Ragged) -> Array:
        found = self.items.find(items)
        return np.where(found < 0, self.popularity.scores[items.values], np.append(self._untied(), 0)[found])

    def _untied(self) -> Array:
        return self.values * (1 + 1e-8 * self.popularity.scores[self.items.values])


@dataclass(frozen=True)
class RerankedScores(Scores):
    """New scores for each prefix's shortlist. All other items follow it, in the first stage's order."""

    shortlist: Ragged
    values: Array
    first_stage: Scores
    first_best: Array
    """The first stage's highest score for each prefix."""
    popularity: Popularity

    def top(self, k: int) -> tuple[Array, Array]:
        items, values = self.shortlist, self.values
        if k > items.lengths.min():
            items = Ragged.union([items, Ragged.of_matrix(self.first_stage.top(k)[0])])
            values = self.at(items)
        return _sparse_top(items.offsets, items.values, values, self.popularity.order, self.popularity.scores, k)

    def at(self, items: Ragged) -> Array:
        found = self.shortlist.find(items)
        ceiling = np.minimum.reduceat(self.values, self.shortlist.offsets[:-1]) - 1 - self.first_best
        return np.where(found < 0, ceiling[items.rows] + self.first_stage.at(items), self.values[found])


@dataclass(frozen=True)
class JoinedScores(Scores):
    """Parts that score every item alike, and each list items of their own."""

    parts: Sequence[Scores]

    def top(self, k: int) -> tuple[Array, Array]:
        items, scores = zip(*(part.top(k) for part in self.parts), strict=True)
        return _best(np.hstack(items), np.hstack(scores), k)

    def at(self, items: Ragged) -> Array:
        return self.parts[0].at(items)


@dataclass(frozen=True)
class UnseenFirst(Scores):
    """The same scores, with each prefix's `seen` items far behind."""

    scores: Scores
    seen: Ragged

    def top(self, k: int) -> tuple[Array, Array]:
        items, scores = self.scores.top(k + int(self.seen.lengths.max()))
        return _best(items, scores - self._penalty(Ragged.of_matrix(items)).reshape(items.shape), k)

    def at(self, items: Ragged) -> Array:
        return np.asarray(self.scores.at(items) - self._penalty(items))

    def _penalty(self, items: Ragged) -> Array:
        return np.asarray(100.0 * (self.seen.find(items) >= 0))


def _best(items: Array, scores: Array, k: int) -> tuple[Array, Array]:
    """Among equal scores the larger number wins, as everywhere."""
    order = np.lexsort((-items, -scores))[:, :k]
    return np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)


@kernel()
def _sparse_top(offsets: Array, items: Array, values: Array, order: Array, rest: Array, k: int) -> tuple[Array, Array]:
    best = np.zeros((len(offsets) - 1, k), np.int32)
    scores = np.full(best.shape, -np.inf)
    for row in range(len(best)):
        for at in range(offsets[row], offsets[row + 1]):
            if values[at] >= scores[row, -1]:
                insert_sorted(best[row], scores[row], items[at], values[at])
        scored = filled = offsets[row + 1] - offsets[row]
        for item in order:
            if filled >= k:
                break
            listed = False
            for at in range(scored):
                listed |= best[row, at] == item
            if not listed:
                best[row, filled], scores[row, filled] = item, rest[item]
                filled += 1
    return best, scores
