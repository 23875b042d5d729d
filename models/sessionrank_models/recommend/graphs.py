"""The graphs of a prefix that depend on the data alone (sections IV-B of the MHGNN-LI paper)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sessionrank_models.arrays import Array, Ragged, kernel
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.prefixes import Prefixes

MAX_NODES = 62
"""A hyperedge is one int64, with a bit for each node."""


@dataclass(frozen=True)
class GraphSpec:
    """Which graphs a model reads. Models with equal specs share prepared data."""

    max_length: int
    transitions: bool = False
    windows: tuple[int, ...] = ()
    neighbours: int = 0
    postings: int = 0


@dataclass(frozen=True)
class Graphs:
    """Prefixes, cut to the spec's length, with their hyperedges and line-graph neighbours."""

    prefixes: Prefixes
    hyperedges: Ragged
    """Bit i of a hyperedge stands for the prefix's i-th distinct item."""
    neighbours: Array
    overlaps: Array

    @classmethod
    def build(cls, prefixes: Prefixes, spec: GraphSpec, index: SessionIndex, own: Array | None = None) -> Self:
        prefixes = prefixes.last(spec.max_length)
        windows = np.array(spec.windows, np.int64)
        edges = Ragged(*_hyperedges(prefixes.clicks, prefixes.start, prefixes.end, spec.transitions, windows))
        return cls(prefixes, edges, *index.neighbours(prefixes, spec.neighbours, spec.postings, own))

    @classmethod
    def concat(cls, parts: Sequence["Graphs"]) -> Self:
        return cls(
            Prefixes.concat([part.prefixes for part in parts]),
            Ragged.concat([part.hyperedges for part in parts]),
            np.concatenate([part.neighbours for part in parts]),
            np.concatenate([part.overlaps for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.prefixes)

    def take(self, rows: Array) -> "Graphs":
        return Graphs(self.prefixes.take(rows), self.hyperedges.take(rows), self.neighbours[rows], self.overlaps[rows])


@kernel()
def number_nodes(clicks: Array, nodes: Array) -> int:
    """Write each click's node, numbering items as they first appear. Returns the number of nodes."""
    count = 0
    for at in range(len(clicks)):
        earlier = 0
        while clicks[earlier] != clicks[at]:
            earlier += 1
        nodes[at] = count if earlier == at else nodes[earlier]
        count += earlier == at
    return count


@kernel()
def _hyperedges(clicks: Array, start: Array, end: Array, transitions: bool, windows: Array) -> tuple[Array, Array]:
    most = 0
    for row in range(len(start)):
        most += (end[row] - start[row]) * (len(windows) + 2)
    edges = np.zeros(most, np.int64)
    offsets = np.zeros(len(start) + 1, np.int64)
    nodes = np.empty(MAX_NODES, np.int64)
    found = np.empty(MAX_NODES * (len(windows) + 2), np.int64)
    for row in range(len(start)):
        length = end[row] - start[row]
        count = number_nodes(clicks[start[row] : end[row]], nodes)
        size = 0
        if transitions:  # each node with those that led to it, and with those that it led to
            size = 2 * count
            for node in range(count):
                found[2 * node] = found[2 * node + 1] = 1 << node
            for at in range(1, length):
                found[2 * nodes[at]] |= 1 << nodes[at - 1]
                found[2 * nodes[at - 1] + 1] |= 1 << nodes[at]
        for window in windows:
            for first in range(length - window + 1):
                found[size] = 0
                for at in range(first, first + window):
                    found[size] |= 1 << nodes[at]
                size += 1
        stop = offsets[row]
        for edge in found[:size]:  # the hyperedges are a set, and each joins two or more nodes
            new = edge & (edge - 1) != 0
            for kept in range(offsets[row], stop):
                new &= edges[kept] != edge
            if new:
                edges[stop] = edge
                stop += 1
        offsets[row + 1] = stop
    return offsets, edges[: offsets[-1]].copy()
