"""What a next-item model reads. Its `InputSpec` turns prefixes into inputs, and inputs into a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch

from sessionrank_models.arrays import Array, Ragged, ranges
from sessionrank_models.recommend.batch import Batch, NodeBatch, on_device
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.prefixes import Prefixes

_OFFSETS = " offsets"


@dataclass(frozen=True)
class Inputs:
    """Prefixes, and whatever a model has worked out for them: a row of each of the `extras` for each prefix."""

    prefixes: Prefixes
    extras: Mapping[str, Array | Ragged] = field(default_factory=dict)

    def take(self, rows: Array) -> "Inputs":
        extras = {name: x.take(rows) if isinstance(x, Ragged) else x[rows] for name, x in self.extras.items()}
        return Inputs(self.prefixes.take(rows), extras)

    def packed(self) -> dict[str, Array]:
        """As flat arrays, with the names of the extras after a dot."""
        arrays = {name: array for name, array in vars(self.prefixes).items() if array is not None}
        for name, x in self.extras.items():
            arrays |= (
                {f".{name}": x.values, f".{name}{_OFFSETS}": x.offsets} if isinstance(x, Ragged) else {f".{name}": x}
            )
        return arrays

    @classmethod
    def unpacked(cls, shards: Sequence[Mapping[str, Array]]) -> Self:
        extras: dict[str, Array | Ragged] = {
            name[1:]: Ragged.concat([Ragged(shard[name + _OFFSETS], shard[name]) for shard in shards])
            if name + _OFFSETS in shards[0]
            else np.concatenate([shard[name] for shard in shards])
            for name in shards[0]
            if name.startswith(".") and not name.endswith(_OFFSETS)
        }
        return cls(
            Prefixes.concat([Prefixes(s["clicks"], s["start"], s["end"], s.get("marks")) for s in shards]), extras
        )


@dataclass(frozen=True)
class InputSpec:
    """The last `max_length` clicks, as a sequence. Models with equal specs share prepared examples."""

    max_length: int

    def prepare(self, prefixes: Prefixes, index: SessionIndex, own: Array | None = None) -> Inputs:
        """The work that training needs only once. `own` is each training prefix's own session in the index.

        That session holds the answer, and so does `prefixes.clicks` past a prefix's end. Neither may be read.
        """
        return Inputs(prefixes.last(self.max_length))

    def batch(self, inputs: Inputs, index: SessionIndex, device: torch.device) -> Batch:
        """No prefix may be empty."""
        return Batch.of(inputs.prefixes, device)


class NodeSpec(InputSpec):
    """Those clicks, and their distinct items as the nodes of a graph."""

    def batch(self, inputs: Inputs, index: SessionIndex, device: torch.device) -> NodeBatch:
        return NodeBatch.of(inputs.prefixes, device)


@dataclass(frozen=True)
class TrainingExamples:
    spec: InputSpec
    inputs: Inputs
    targets: Array
    index: SessionIndex
    weights: Array | None = None
    """What each target is worth, if not the same."""
    together: int = 1
    """So many consecutive prefixes that start at the same click stay next to each other in an epoch's order."""

    def __len__(self) -> int:
        return len(self.targets)

    def order(self, random: np.random.Generator) -> Array:
        lengths = np.diff(np.flatnonzero(np.diff(self.inputs.prefixes.start, prepend=-1, append=-1)))
        firsts = np.flatnonzero(ranges(np.zeros_like(lengths), lengths) % self.together == 0)
        shuffled = random.permutation(len(firsts))
        return ranges(firsts[shuffled], np.diff(firsts, append=len(self))[shuffled])

    def batch(self, rows: Array, device: torch.device) -> tuple[Any, ...]:
        """The targets, and any weights, stand beside the batch, so that only the loss sees them."""
        targets = on_device(self.targets[rows].astype(np.int64), device)
        weights = () if self.weights is None else (on_device(self.weights[rows], device),)
        return self.spec.batch(self.inputs.take(rows), self.index, device), targets, *weights
