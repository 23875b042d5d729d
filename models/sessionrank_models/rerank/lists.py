"""Lists of feature vectors, and blocks of them that may lie in memory or on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Protocol, Self

import numpy as np

from sessionrank_models.arrays import Array, Ragged, mixed, offsets_of, ranges

Sums = tuple[Array, ...]


@dataclass(frozen=True)
class Lists:
    """List i is the rows `offsets[i]:offsets[i + 1]`, in the first stage's order. No list is empty."""

    offsets: Array
    features: Array
    """[rows, features], float32. NaN is a missing value."""
    labels: Array
    """[rows]: grades from 0, or ratings."""
    weights: Array | None = None
    """[lists]: how much each counts in a fit, if not the same."""

    @classmethod
    def concat(cls, parts: Sequence["Lists"]) -> Self:
        offsets = offsets_of(np.concatenate([part.lengths for part in parts]))
        features, labels = np.concatenate([p.features for p in parts]), np.concatenate([p.labels for p in parts])
        weights = [part.weights for part in parts if part.weights is not None]
        return cls(offsets, features, labels, np.concatenate(weights) if weights else None)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def places(self) -> Array:
        """Each row's place in its list, from 0."""
        return ranges(np.zeros(len(self), np.int64), self.lengths)

    def total(self, values: Array) -> Array:
        """[rows] -> [lists]."""
        return np.add.reduceat(values, self.offsets[:-1])

    def spread(self, values: Array) -> Array:
        """[lists] -> [rows]."""
        return values.repeat(self.lengths, axis=0)

    @staticmethod
    def gains(labels: Array) -> Array:
        """2^label - 1. A negative label counts as 0, and a huge one as 60."""
        return np.exp2(labels.clip(0, 60).astype(np.float64)) - 1

    def digests(self) -> Array:
        """A 64-bit number for each list, which depends on its features and not on the order of its rows."""
        bits = np.ascontiguousarray(self.features).view(np.uint32)
        rows = mixed(np.einsum("rf,f->r", bits, mixed(np.arange(1, bits.shape[1] + 1)) | np.uint64(1)))
        return mixed(self.total(rows))

    def take(self, lists: Array) -> "Lists":
        rows = ranges(self.offsets[lists], self.lengths[lists])
        return Lists(offsets_of(self.lengths[lists]), self.features[rows], self.labels[rows], self._weights(lists))

    def order(self, scores: Array) -> Array:
        """The rows, with each list's best first. Ties keep their order."""
        return np.lexsort((-scores, Ragged(self.offsets, scores).rows))

    def pieces(self, rows: int) -> Iterator["Lists"]:
        """Views of whole lists, of about so many rows each."""
        if 0 < len(self.labels) <= rows:
            yield self
            return
        bounds = np.searchsorted(self.offsets, [*range(0, len(self.labels), rows), len(self.labels)])
        for first, stop in pairwise(np.unique(bounds)):
            low, high = self.offsets[first], self.offsets[stop]
            offsets, weights = self.offsets[first : stop + 1] - low, self._weights(slice(first, stop))
            yield Lists(offsets, self.features[low:high], self.labels[low:high], weights)

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self.labels)) if self.weights is None else self.spread(self.weights)

    def _weights(self, lists: Array | slice) -> Array | None:
        return None if self.weights is None else self.weights[lists]


class Blocks(Protocol):
    """All that fitting asks of its data. The functions are pickled where the blocks are remote."""

    def map(self, function: Callable[[Lists], Lists]) -> "Blocks": ...

    def sum(self, function: Callable[[Lists], Sums]) -> Sums: ...


def added(sums: Iterable[Sums]) -> Sums:
    return reduce(lambda total, more: tuple(a + b for a, b in zip(total, more, strict=True)), sums)


@dataclass(frozen=True)
class InMemory:
    blocks: Sequence[Lists]

    def map(self, function: Callable[[Lists], Lists]) -> "InMemory":
        return InMemory([function(block) for block in self.blocks])

    def sum(self, function: Callable[[Lists], Sums]) -> Sums:
        return added(function(block) for block in self.blocks)
