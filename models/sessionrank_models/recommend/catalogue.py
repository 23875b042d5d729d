"""The items with the largest products with a query: exactly, at the speed of an 8-bit scan.

A rough product, whose error has a known bound, rules out all but a few hundred items. Those are scored exactly.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sessionrank_models.arrays import Array, Ragged, insert_sorted, kernel
from sessionrank_models.devices import has_instructions, on_cpu
from sessionrank_models.recommend.scores import Scores

_TILE_SCORES = 3_000_000
"""Queries are scanned in tiles whose rough scores have about this many entries."""
_FEW_QUERIES = 3
"""For so few, reading the table is most of the work, so bytes are quicker on any processor."""
_GPU_TILES = 8
_SPARE = 16
"""A GPU rounds otherwise, so it finds this many more items than are wanted."""
_BLOCK = 32
_ROUNDING = 1e-5


def has_fast_bytes() -> bool:
    """Without VNNI, torch multiplies bytes in a plain loop, which is slower than floats."""
    return has_instructions("avx512vnni") and hasattr(torch, "_int_mm")


class Catalogue:
    """All items have a vector, and the `members` may be listed: by default, all."""

    def __init__(self, vectors: Tensor, members: Array | None = None) -> None:
        self.vectors: Array = vectors.cpu().numpy()
        self.members = np.arange(len(vectors)) if members is None else members
        self._longest = float(vectors.norm(dim=1).max())
        self._table, self._unit = vectors, max(float(vectors.max()), -float(vectors.min()), 1e-30) / 127

    @cached_property
    def _floats(self) -> Tensor:
        return self._table if len(self.members) == len(self._table) else self._table[torch.from_numpy(self.members)]

    @cached_property
    def _bytes(self) -> tuple[Tensor, float]:
        """The members' rounded vectors, and the most that one is off."""
        rough, error = torch.empty(len(self.members), self._table.shape[1], dtype=torch.int8), 0.0
        for some, rows in zip(torch.from_numpy(self.members).split(65_536), rough.split(65_536), strict=True):
            rows.copy_(rounded := ((part := self._table[some]) / self._unit).round_())
            error = max(error, float((rounded.mul_(self._unit) - part).norm(dim=1).max()))
        return rough, error

    def top(self, queries: Array, k: int) -> tuple[Array, Array]:
        """The best k members for each query, or as many as there are."""
        shape = len(queries), min(k, len(self.members))
        best, scores = np.zeros(shape, np.int32), np.full(shape, -np.inf, np.float32)
        size = max(_TILE_SCORES // len(self.members), 16) * (1 if on_cpu(self._table) else _GPU_TILES)
        for tile in (slice(first, first + size) for first in range(0, len(queries), size)):
            some, found = queries[tile], (best[tile], scores[tile])
            if on_cpu(self._table):
                _refine(*self._scan(some), some, self.vectors, self.members, *found)
            else:
                products = torch.from_numpy(some).to(self._table.device) @ self._floats.T
                places = products.topk(min(k + _SPARE, len(self.members))).indices.cpu().numpy()
                _rescore(self.members[places], some, self.vectors, *found)
        return best, scores

    def _scan(self, queries: Array) -> tuple[Array, Array, Array]:
        """[queries, items] rough products, what one is worth in each row, and the most that it may be off."""
        if not has_fast_bytes() and len(queries) > _FEW_QUERIES:
            rough = (torch.from_numpy(queries) @ self._floats.T).numpy()
            bounds = _ROUNDING * self._longest * np.linalg.norm(queries.astype(float), axis=1)
            return rough, np.ones(len(queries)), bounds
        table, error = self._bytes
        rounded, units, bounds = _rounded(queries, self._longest, error)
        if not has_fast_bytes():
            rough = _byte_products(rounded, table.numpy())
        elif len(rounded) == 1:  # four times as fast this way round
            rough = torch._int_mm(table, torch.from_numpy(rounded).view(-1, 1)).numpy().reshape(1, -1)
        else:
            rough = torch._int_mm(torch.from_numpy(rounded), table.T).numpy()
        return rough, units * self._unit, bounds


class VectorScores(Scores):
    def __init__(self, queries: Array, catalogue: Catalogue) -> None:
        self._queries, self._catalogue = queries, catalogue
        self._top: tuple[Array, Array] | None = None

    def top(self, k: int) -> tuple[Array, Array]:
        if self._top is None or self._top[0].shape[1] < k:
            self._top = self._catalogue.top(self._queries, k)
        return self._top[0][:, :k], self._top[1][:, :k]

    def at(self, items: Ragged) -> Array:
        return _products(items.offsets, items.values, self._queries, self._catalogue.vectors)


@kernel()
def _rounded(queries: Array, longest: float, error: float) -> tuple[Array, Array, Array]:
    """|q·v − q̂·v̂| ≤ ‖q − q̂‖‖v̂‖ + ‖q‖‖v − v̂‖."""
    rounded, units, bounds = np.empty(queries.shape, np.int8), np.empty(len(queries)), np.empty(len(queries))
    for row in range(len(queries)):
        unit, lost, length = 1e-30, 0.0, 0.0
        for value in queries[row]:
            unit = max(unit, abs(value) / 127)
        for at in range(queries.shape[1]):
            rounded[row, at] = round(queries[row, at] / unit)
            lost += (queries[row, at] - unit * rounded[row, at]) ** 2
            length += queries[row, at] ** 2
        units[row], bounds[row] = unit, lost**0.5 * (longest + error) + length**0.5 * (error + _ROUNDING * longest)
    return rounded, units, bounds


@kernel()
def _byte_products(queries: Array, table: Array) -> Array:
    """Four stretches of the table are read at once, which keeps more of the memory's channels busy."""
    out, quarter = np.empty((len(queries), len(table)), np.int32), -(-len(table) // 4)
    for a in range(quarter):
        last = len(table) - 1
        b, c, d = min(a + quarter, last), min(a + 2 * quarter, last), min(a + 3 * quarter, last)
        for row in range(len(queries)):
            w = x = y = z = np.int32(0)
            for at in range(table.shape[1]):
                value = np.int32(queries[row, at])
                w, x = np.int32(w + value * np.int32(table[a, at])), np.int32(x + value * np.int32(table[b, at]))
                y, z = np.int32(y + value * np.int32(table[c, at])), np.int32(z + value * np.int32(table[d, at]))
            out[row, a], out[row, b], out[row, c], out[row, d] = w, x, y, z
    return out


@kernel(fastmath=True)
def _product(query: Array, vector: Array) -> np.float32:
    total = np.float32(0)
    for at in range(len(query)):
        total += query[at] * vector[at]
    return total


@kernel()
def _products(offsets: Array, items: Array, queries: Array, vectors: Array) -> Array:
    out = np.empty(len(items), np.float32)
    for row in range(len(queries)):
        for at in range(offsets[row], offsets[row + 1]):
            out[at] = _product(queries[row], vectors[items[at]])
    return out


@kernel(fastmath=True)
def _rescore(items: Array, queries: Array, vectors: Array, best: Array, scores: Array) -> None:
    for row in range(len(items)):
        for item in items[row]:
            insert_sorted(best[row], scores[row], item, _product(queries[row], vectors[item]))


@kernel(fastmath=True)
def _refine(
    rough: Array,
    units: Array,
    bounds: Array,
    queries: Array,
    vectors: Array,
    members: Array,
    best: Array,
    scores: Array,
) -> None:
    """A group is every so-manieth item. k groups each hold an item as good as the k-th best of their maxima."""
    items, k = rough.shape[1], best.shape[1]
    groups = -(-items // _BLOCK)
    maxima, leaders, highest = np.empty(groups, rough.dtype), np.zeros(k, np.int32), np.empty(k)
    for row in range(len(rough)):
        maxima[:] = rough[row, :groups]
        for first in range(groups, items, groups):
            stretch = rough[row, first : first + groups]
            for group in range(len(stretch)):
                maxima[group] = max(maxima[group], stretch[group])
        highest[:] = -np.inf
        for group in range(groups):
            if maxima[group] > highest[-1]:
                insert_sorted(leaders, highest, 0, maxima[group])
        floor = highest[-1] - 2 * bounds[row] / units[row]
        for group in range(groups):
            if maxima[group] >= floor:
                for member in range(group, items, groups):
                    if rough[row, member] >= floor:
                        item = members[member]
                        insert_sorted(best[row], scores[row], item, _product(queries[row], vectors[item]))
