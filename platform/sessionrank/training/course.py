"""What a task gives the training loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from sessionrank_models.arrays import Array

WINDOW_EXAMPLES = 4_000_000
"""Shards are loaded and shuffled together in windows of about this many examples."""


def auto_batch_size(examples: int, least: int, most: int) -> int:
    """A power of two that gives an epoch 150 steps or more."""
    return int(np.clip(2 ** np.floor(np.log2(examples / 150)), least, most))


class Window(Protocol):
    """The examples of some shards, in memory."""

    def order(self, random: np.random.Generator) -> Array:
        """Every example's row once, shuffled."""

    def batch(self, rows: Array, device: torch.device) -> Any:
        """What the network takes."""


class Course(Protocol):
    """Shards of examples and the network that learns them. It is pickled to each worker, so it holds paths."""

    @property
    def sizes(self) -> Sequence[int]:
        """Examples in each shard."""

    def network(self) -> nn.Module:
        """The network before the first step, drawn from torch's seeded generator."""

    def untrained(self) -> nn.Module | None:
        """A network that ranks well as it comes, and is kept unless an epoch validates better."""

    def load(self, shards: Sequence[int]) -> Window: ...

    def validate(self, network: Any, rank: int, workers: int) -> tuple[float, int]:
        """The summed score of this worker's share of the validation examples, and their number."""


@dataclass(frozen=True)
class Phase:
    """One stretch of training. Its files are `folder/name.*`."""

    name: str
    folder: Path
    course: Course
    epochs: int
    batch_size: int
    learning_rate: float
    validated: bool
    """Whether validation picks the epoch to keep. If not, the last is kept."""

    @property
    def weights(self) -> Path:
        """The weights to keep, so far."""
        return self.folder / f"{self.name}.safetensors"

    @property
    def checkpoint(self) -> Path:
        return self.folder / f"{self.name}.state.safetensors"

    @property
    def report(self) -> Path:
        """Exists once the phase has ended."""
        return self.folder / f"{self.name}.json"

    def windows(self, seed: int, epoch: int) -> list[tuple[list[int], int]]:
        """Each window's shards and its number of batches. Neither depends on the number of workers."""
        sizes = np.array(self.course.sizes)
        shards = np.random.default_rng([seed, epoch]).permutation(np.flatnonzero(sizes))
        groups = np.array_split(shards, min(-(-sizes.sum() // WINDOW_EXAMPLES), len(shards)))
        return [(sorted(group.tolist()), int(-(-sizes[group].sum() // self.batch_size))) for group in groups]

    def smallest_batch(self, seed: int) -> int:
        """A window is cut into batches of equal size, so that no worker is left without examples."""
        windows = (window for epoch in range(self.epochs) for window in self.windows(seed, epoch))
        return min(sum(self.course.sizes[shard] for shard in shards) // batches for shards, batches in windows)
