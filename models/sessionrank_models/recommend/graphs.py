"""What MHGNN-LI reads: the graphs of a prefix that depend on the data alone (section IV-B of its paper)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sessionrank_models.arrays import Array, Ragged, kernel
from sessionrank_models.recommend.batch import NodeBatch, node_fields, number_nodes, on_device, to_prefix
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.inputs import Inputs, InputSpec
from sessionrank_models.recommend.prefixes import Prefixes
from sessionrank_models.recommend.sparse import Links

MAX_NODES = 62
"""A hyperedge is one int64, whose bit i stands for the prefix's i-th distinct item."""
NEIGHBOUR_ITEMS = 20
"""A neighbour is represented by its last distinct items, at most this many."""


@dataclass(frozen=True)
class HypergraphBatch(NodeBatch):
    incidence: Links  # node -> hyperedge. Each prefix ends with an edge of all its nodes, for interests.
    interest_link: Tensor  # [N] each node's link into that last edge
    neighbour_items: Tensor  # the items of the batch's distinct neighbours
    of_neighbour: Links  # such an item -> its neighbour
    neighbours: Tensor  # [B, neighbours] among those
    overlaps: Tensor  # [B, neighbours]


@dataclass(frozen=True)
class HypergraphSpec(InputSpec):
    """Each prefix with its hyperedges, and with its neighbours in the line graph."""

    transitions: bool
    windows: tuple[int, ...]
    neighbours: int
    postings: int

    def prepare(self, prefixes: Prefixes, index: SessionIndex, own: Array | None = None) -> Inputs:
        prefixes = prefixes.last(self.max_length)
        windows = np.array(self.windows, np.int64)
        edges = Ragged(*_hyperedges(prefixes.clicks, prefixes.start, prefixes.end, self.transitions, windows))
        neighbours, overlaps = index.neighbours(prefixes, self.neighbours, self.postings, own)
        return Inputs(prefixes, {"hyperedges": edges, "neighbours": neighbours, "overlaps": overlaps})

    def batch(self, inputs: Inputs, index: SessionIndex, device: torch.device) -> HypergraphBatch:
        extras: Any = inputs.extras
        edges, (fields, node_offsets) = extras["hyperedges"], node_fields(inputs.prefixes, device)
        node, edge, parts, interest_link = (
            on_device(array, device) for array in _incidence(node_offsets, edges.values, edges.offsets)
        )
        distinct, neighbours = np.unique(extras["neighbours"], return_inverse=True)
        items = index.sets.take(np.append(distinct, distinct[-1:]), NEIGHBOUR_ITEMS)  # a spare one, for `Room`
        return HypergraphBatch(
            **fields,
            incidence=Links(node, edge, len(interest_link), len(edges.values) + len(edges), parts),
            interest_link=interest_link,
            neighbour_items=on_device(items.values.astype(np.int64), device),
            of_neighbour=to_prefix(items.offsets, device),
            neighbours=on_device(neighbours.reshape(extras["neighbours"].shape), device),
            overlaps=on_device(extras["overlaps"], device),
        )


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


@kernel()
def _incidence(node_offsets: Array, edges: Array, edge_offsets: Array) -> tuple[Array, Array, Array, Array]:
    """Each link's node and hyperedge, each prefix's first link, and each node's link into its interest edge."""
    most = node_offsets[-1] + 1
    for edge in edges:
        while edge:
            edge &= edge - 1
            most += 1
    link_node, link_edge = np.empty(most, np.int64), np.empty(most, np.int64)
    link_offsets, interest_link = np.zeros(len(node_offsets), np.int64), np.empty(node_offsets[-1], np.int64)
    links = 0
    for row in range(len(node_offsets) - 1):
        base = node_offsets[row]
        for at in range(edge_offsets[row], edge_offsets[row + 1] + 1):
            edge = edges[at] if at < edge_offsets[row + 1] else -1
            for node in range(node_offsets[row + 1] - base):
                interest_link[base + node] = links
                link_node[links], link_edge[links] = base + node, at + row
                links += edge >> node & 1
        link_offsets[row + 1] = links
    return link_node[:links], link_edge[:links], link_offsets, interest_link
