"""A batch of prefixes as flat tensors, with no padding."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from sessionrank_models.arrays import Array, Ragged, kernel, offsets_of
from sessionrank_models.recommend.prefixes import MAX_CLICKS, Prefixes
from sessionrank_models.recommend.sparse import Links

Grids = tuple[list[Tensor], Tensor]


@dataclass(frozen=True)
class Batch:
    """B prefixes with T clicks in all.

    Consecutive prefixes that start at the same click form a run, whose R inputs are embedded and pass
    through a recurrent layer once. Inputs stand in the order of a `PackedSequence`.
    """

    inputs: Tensor  # [R] items
    batch_sizes: tuple[int, ...]  # how many runs reach each step
    click_input: Tensor  # [T]
    clicks_after: Tensor  # [T] the reverse position
    last_click: Tensor  # [B]
    clicks: Links  # click -> prefix
    marks: Tensor | None = field(default=None, kw_only=True)  # [R, 3], which the embedded inputs already carry
    _grids: dict[int, "Grids"] = field(default_factory=dict, kw_only=True)

    INTO_INPUTS: ClassVar[tuple[str, ...]] = ("click_input",)
    """The fields whose values are places among the inputs."""

    @classmethod
    def of(cls, prefixes: Prefixes, device: torch.device) -> Self:
        return cls(**click_fields(prefixes, device)[0])

    @property
    def last_input(self) -> Tensor:
        """[B] the input of each prefix's last click."""
        return self.click_input.index_select(0, self.last_click)

    def grids(self, ratio: int) -> "Grids":
        """Runs as matrices of their inputs, and each input's place in these matrices laid end to end.

        The lengths in a matrix differ by less than `ratio` times. The places past a run's end hold other inputs.
        """
        if ratio not in self._grids:
            sizes, grids, places = np.array(self.batch_sizes), [], np.empty(len(self.inputs), np.int64)
            width, done, first = len(sizes), 0, 0
            while width:
                if len(runs := np.arange(done, done := sizes[width // ratio])[:, None]):
                    grid, filled = (offsets_of(sizes)[:width] + runs) % len(places), runs < sizes[:width]
                    places[grid[filled]] = first + np.flatnonzero(filled)
                    grids.append(on_device(grid, self.inputs.device))
                    first += grid.size
                width //= ratio
            self._grids[ratio] = grids, on_device(places, self.inputs.device)
        return self._grids[ratio]

    def padded(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """[R, d] -> each prefix's clicks [B, longest, d], with the latest last, and which places hold one.

        The empty places come first, and are 0.
        """
        longest = len(self.batch_sizes)
        place = (self.clicks.target, longest - 1 - self.clicks_after)
        rows = inputs.new_zeros(self.clicks.targets, longest, inputs.shape[1])
        filled = torch.zeros(rows.shape[:2], dtype=torch.bool, device=rows.device)
        filled[place] = True
        return rows.index_put(place, inputs.index_select(0, self.click_input)), filled


@dataclass(frozen=True)
class NodeBatch(Batch):
    """The same, with N nodes: the distinct items of each prefix."""

    click_node: Tensor  # [T]
    node_input: Tensor  # [N]
    nodes: Links  # node -> prefix

    INTO_INPUTS: ClassVar[tuple[str, ...]] = ("click_input", "node_input")

    @classmethod
    def of(cls, prefixes: Prefixes, device: torch.device) -> Self:
        return cls(**node_fields(prefixes, device)[0])


def on_device(array: Array, device: torch.device) -> Tensor:
    shared = torch.from_numpy(array)
    return shared if device.type == "cpu" else shared.to(device, non_blocking=True)


def to_prefix(offsets: Array, device: torch.device) -> Links:
    """From each row to the prefix whose rows begin and end at the offsets."""
    rows = Ragged(offsets, np.arange(offsets[-1]))
    source, target, parts = (on_device(array, device) for array in (rows.values, rows.rows, offsets))
    return Links(source, target, len(rows.values), len(rows), parts)


def click_fields(prefixes: Prefixes, device: torch.device) -> tuple[dict[str, Any], Ragged, Array]:
    """The fields of a `Batch` and, on the host, each prefix's items and each click's input."""
    items, offsets, after, places, batch_sizes, click_input = _runs(prefixes.clicks, prefixes.start, prefixes.end)
    fields = {
        "inputs": on_device(prefixes.clicks[places].astype(np.int64), device),
        "marks": None if prefixes.marks is None else on_device(prefixes.marks[places], device),
        "batch_sizes": tuple(batch_sizes.tolist()),
        "click_input": on_device(click_input, device),
        "clicks_after": on_device(after, device),
        "last_click": on_device(offsets[1:] - 1, device),
        "clicks": to_prefix(offsets, device),
    }
    return fields, Ragged(offsets, items), click_input


def node_fields(prefixes: Prefixes, device: torch.device) -> tuple[dict[str, Any], Array]:
    """The fields of a `NodeBatch`, and the offsets of each prefix's nodes."""
    fields, items, click_input = click_fields(prefixes, device)
    click_node, node_input, offsets = _nodes(items.values, items.offsets, click_input)
    fields |= {"click_node": on_device(click_node, device), "node_input": on_device(node_input, device)}
    return fields | {"nodes": to_prefix(offsets, device)}, offsets


@kernel()
def _runs(clicks: Array, start: Array, end: Array) -> tuple[Array, Array, Array, Array, Array, Array]:
    """The prefixes' clicks, their offsets and reverse positions; and where the runs' inputs stand, step sizes, and
    each click's input."""
    offsets, run_of = np.zeros(len(start) + 1, np.int64), np.empty(len(start), np.int64)
    run_lengths, runs = np.zeros(len(start), np.int64), 0
    for row in range(len(start)):
        runs += row == 0 or start[row] != start[row - 1]
        run_of[row], offsets[row + 1] = runs - 1, offsets[row] + end[row] - start[row]
        run_lengths[runs - 1] = max(run_lengths[runs - 1], end[row] - start[row])
    sizes, firsts = np.zeros(MAX_CLICKS + 1, np.int64), np.zeros(MAX_CLICKS + 1, np.int64)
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
            items[at], inputs[place] = clicks[start[row] + step], start[row] + step
            after[at], click_input[at] = offsets[row + 1] - 1 - at, place
    return items, offsets, after, inputs, sizes[:steps], click_input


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
def _nodes(items: Array, click_offsets: Array, click_input: Array) -> tuple[Array, Array, Array]:
    click_node, node_input = np.empty(len(items), np.int64), np.empty(len(items), np.int64)
    offsets = np.zeros(len(click_offsets), np.int64)
    for row in range(len(click_offsets) - 1):
        first, stop = click_offsets[row], click_offsets[row + 1]
        offsets[row + 1] = offsets[row] + number_nodes(items[first:stop], click_node[first:stop])
        for at in range(stop - 1, first - 1, -1):  # so a node's input is that of its first click
            click_node[at] += offsets[row]
            node_input[click_node[at]] = click_input[at]
    return click_node, node_input[: offsets[-1]], offsets
