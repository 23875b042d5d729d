"""A batch of graphs as flat tensors, with no padding."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sessionrank_models.arrays import Array, Ragged, kernel
from sessionrank_models.recommend.graphs import MAX_NODES, Graphs, number_nodes
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.sparse import Links

NEIGHBOUR_ITEMS = 20
"""A neighbour is represented by its last distinct items, at most this many."""


@dataclass(frozen=True)
class Batch:
    """B prefixes with T clicks, N nodes (distinct items of a prefix) and E hyperedges in all.

    Consecutive prefixes that start at the same click form a run, whose R inputs are embedded and pass
    through a recurrent layer once. Inputs stand in the order of a `PackedSequence`.
    """

    inputs: Tensor  # [R] items
    batch_sizes: Tensor  # how many runs reach each step
    click_input: Tensor  # [T]
    click_node: Tensor  # [T]
    clicks_after: Tensor  # [T] the reverse position
    last_click: Tensor  # [B]
    clicks: Links  # click -> prefix
    node_input: Tensor  # [N]
    nodes: Links  # node -> prefix
    incidence: Links  # node -> hyperedge. Each prefix ends with an edge of all its nodes, for interests.
    interest_link: Tensor  # [N] each node's link into that last edge
    neighbour_items: Tensor  # the items of the batch's distinct neighbours
    neighbour_offsets: Tensor
    neighbours: Tensor  # [B, neighbours] among those
    overlaps: Tensor  # [B, neighbours]
    targets: Tensor  # [B] items; empty outside training

    @classmethod
    def of(cls, graphs: Graphs, index: SessionIndex, device: torch.device, targets: Array | None = None) -> Self:
        """No prefix may be empty."""

        def tensor(array: Array) -> Tensor:
            shared = torch.from_numpy(array)
            return shared if device.type == "cpu" else shared.to(device, non_blocking=True)

        def to_prefix(offsets: Array) -> Links:
            rows = Ragged(offsets, np.arange(offsets[-1]))
            return Links(tensor(rows.values), tensor(rows.rows), len(rows.values), len(rows), tensor(offsets))

        prefixes, edges = graphs.prefixes, graphs.hyperedges
        items, click_offsets, clicks_after, inputs, batch_sizes, click_input = _runs(*vars(prefixes).values())
        click_node, node_offsets, link_node, link_edge, link_offsets, interest_link = _incidence(
            items, click_offsets, edges.values, edges.offsets
        )
        node_input = np.empty(node_offsets[-1], np.int64)
        node_input[click_node[::-1]] = click_input[::-1]

        distinct, neighbours = np.unique(graphs.neighbours, return_inverse=True)
        neighbour_items = index.sets.take(distinct, NEIGHBOUR_ITEMS)
        return cls(
            inputs=tensor(inputs),
            batch_sizes=torch.from_numpy(batch_sizes),
            click_input=tensor(click_input),
            click_node=tensor(click_node),
            clicks_after=tensor(clicks_after),
            last_click=tensor(click_offsets[1:] - 1),
            clicks=to_prefix(click_offsets),
            node_input=tensor(node_input),
            nodes=to_prefix(node_offsets),
            incidence=Links(
                tensor(link_node),
                tensor(link_edge),
                len(node_input),
                len(edges.values) + len(edges),
                tensor(link_offsets),
            ),
            interest_link=tensor(interest_link),
            neighbour_items=tensor(neighbour_items.values),
            neighbour_offsets=tensor(neighbour_items.offsets[:-1].astype(np.int32)),
            neighbours=tensor(neighbours.reshape(graphs.neighbours.shape)),
            overlaps=tensor(graphs.overlaps),
            targets=tensor(np.empty(0, np.int64) if targets is None else targets.astype(np.int64)),
        )


@kernel()
def _runs(clicks: Array, start: Array, end: Array) -> tuple[Array, Array, Array, Array, Array, Array]:
    """The prefixes' clicks, their offsets and reverse positions; and the runs' inputs, step sizes and each click's."""
    offsets, run_of = np.zeros(len(start) + 1, np.int64), np.empty(len(start), np.int64)
    run_lengths, runs = np.zeros(len(start), np.int64), 0
    for row in range(len(start)):
        runs += row == 0 or start[row] != start[row - 1]
        run_of[row], offsets[row + 1] = runs - 1, offsets[row] + end[row] - start[row]
        run_lengths[runs - 1] = max(run_lengths[runs - 1], end[row] - start[row])
    sizes, firsts = np.zeros(MAX_NODES + 1, np.int64), np.zeros(MAX_NODES + 1, np.int64)
    for length in run_lengths[:runs]:
        for step in range(length):
            sizes[step] += 1
    steps = 0
    while sizes[steps]:
        firsts[steps + 1] = firsts[steps] + sizes[steps]
        steps += 1
    ranks, taken = np.empty(runs, np.int64), sizes.copy()
    for run in range(runs):  # the longest first: a run follows all that are longer
        ranks[run] = taken[run_lengths[run]]
        taken[run_lengths[run]] += 1
    items, inputs = np.empty(offsets[-1], np.int64), np.empty(firsts[steps], np.int64)
    after, click_input = np.empty(len(items), np.int64), np.empty(len(items), np.int64)
    for row in range(len(start)):
        for step in range(end[row] - start[row]):
            at, place = offsets[row] + step, firsts[step] + ranks[run_of[row]]
            items[at] = inputs[place] = clicks[start[row] + step]
            after[at], click_input[at] = offsets[row + 1] - 1 - at, place
    return items, offsets, after, inputs, sizes[:steps], click_input


@kernel()
def _incidence(
    items: Array, click_offsets: Array, edges: Array, edge_offsets: Array
) -> tuple[Array, Array, Array, Array, Array, Array]:
    prefixes = len(click_offsets) - 1
    most = len(items) + 1
    for edge in edges:
        while edge:
            edge &= edge - 1
            most += 1
    click_node, interest_link = np.empty(len(items), np.int64), np.empty(len(items), np.int64)
    link_node, link_edge = np.empty(most, np.int64), np.empty(most, np.int64)
    node_offsets, link_offsets = np.zeros(prefixes + 1, np.int64), np.zeros(prefixes + 1, np.int64)
    local = np.empty(MAX_NODES, np.int64)
    links = 0
    for row in range(prefixes):
        first, base = click_offsets[row], node_offsets[row]
        count = number_nodes(items[first : click_offsets[row + 1]], local)
        for at in range(first, click_offsets[row + 1]):
            click_node[at] = base + local[at - first]
        for at in range(edge_offsets[row], edge_offsets[row + 1] + 1):
            edge = edges[at] if at < edge_offsets[row + 1] else -1
            for node in range(count):
                interest_link[base + node] = links
                link_node[links], link_edge[links] = base + node, at + row
                links += edge >> node & 1
        node_offsets[row + 1], link_offsets[row + 1] = base + count, links
    return (
        click_node,
        node_offsets,
        link_node[:links],
        link_edge[:links],
        link_offsets,
        interest_link[: node_offsets[-1]],
    )
