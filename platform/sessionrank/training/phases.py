"""What the training loop is given: phases, each with its data and its recipe."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from sessionrank.config.sections import TrainConfig
from sessionrank.errors import SessionRankError
from sessionrank.training.examples import read_shards, shard_sizes
from sessionrank_models.arrays import Array

WINDOW_EXAMPLES = 4_000_000
"""Shards are loaded and shuffled together in windows of about this many examples."""
EPOCH_STEPS = 150
"""`batch_size: auto` is a power of two that gives an epoch so many steps or more."""
Validator = Callable[[Any], Array]
"""Gives a network's validation metric on each of one worker's examples."""


class Examples(Protocol):
    """Those of some shards, in memory. They are shuffled one by one, unless they have an `order(random)`."""

    def __len__(self) -> int: ...

    def batch(self, rows: Array, device: torch.device) -> Any:
        """What the network takes."""


@dataclass(frozen=True)
class TrainingData:
    """It is pickled to each worker, so its functions hold paths."""

    sizes: Sequence[int]
    """Examples in each shard."""
    load: Callable[[Sequence[int]], Examples]
    network: Callable[[], nn.Module]
    """The network before the first step, drawn from torch's seeded generator."""
    validator: Callable[[int, int], Validator] | None = None
    """Takes a worker's rank and the number of workers. With one the best epoch is kept, and else the last."""
    untrained: Callable[[], nn.Module] | None = None
    """A network that ranks well as it comes, and is kept unless an epoch validates better."""


@dataclass(frozen=True)
class Phase:
    """One stretch of training. Its files are `folder/name.*`."""

    name: str
    folder: Path
    data: TrainingData
    epochs: int
    batch_size: int
    learning_rate: float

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
        sizes = np.array(self.data.sizes)
        shards = np.random.default_rng([seed, epoch]).permutation(np.flatnonzero(sizes))
        groups = np.array_split(shards, min(-(-sizes.sum() // WINDOW_EXAMPLES), len(shards)))
        return [(sorted(group.tolist()), int(-(-sizes[group].sum() // self.batch_size))) for group in groups]

    def smallest_batch(self, seed: int) -> int:
        """A window is cut into batches of equal size, so that no worker is left without examples."""
        windows = (window for epoch in range(self.epochs) for window in self.windows(seed, epoch))
        return min(sum(self.data.sizes[shard] for shard in shards) // batches for shards, batches in windows)


@dataclass(frozen=True)
class Lesson:
    """A first stage, which is a task's `Ranker`, and the `Split` that it is to learn."""

    split: Any
    start: Any
    epochs: int | None = None
    """By default the job's."""
    rate: float = 1.0
    """What the job's learning rate is multiplied by."""
    continues: bool = False
    """Whether it goes on from the lesson before, with that one's batch size."""


def phases_of(
    lessons: Sequence[Lesson], examples: Sequence[Path], settings: TrainConfig, validator: Any, folder: Path
) -> list[Phase]:
    """A phase for each lesson, named after its split, and before it the model's pretraining if it has one."""
    phases: list[Phase] = []
    for lesson, path in zip(lessons, examples, strict=True):
        name, start, config, sizes = lesson.split.name, lesson.start, lesson.start.config, shard_sizes(path)
        if not sum(sizes):
            raise SessionRankError(f"no training example is left: {start.NO_EXAMPLES}")
        size = _given(settings.batch_size, auto_batch_size(sum(sizes), config.BATCH_SIZES))
        size = phases[-1].batch_size if lesson.continues else size
        rate, load = lesson.rate * _given(settings.learning_rate, config.LEARNING_RATE), partial(_load, start, path)
        untrained = start.new_network if start.ranks_untrained else None
        if config.pretraining:
            data = TrainingData(sizes, load, partial(_pretraining, start))
            epochs, batch_size = config.pretraining
            phases.append(Phase(f"{name}-contrastive", folder, data, epochs, batch_size, rate))
            start = replace(start, weights=phases[-1].weights)
        validates = partial(validator, start, lesson.split.validation) if lesson.split.validation else None
        data = TrainingData(sizes, load, start.new_network, validates, untrained)
        phases.append(Phase(name, folder, data, lesson.epochs or _given(settings.epochs, config.EPOCHS), size, rate))
    return phases


def auto_batch_size(examples: int, limits: tuple[int, int]) -> int:
    return int(np.clip(2 ** np.floor(np.log2(examples / EPOCH_STEPS)), *limits))


def training_summary(reports: Mapping[str, Mapping[str, Any]], metric: str) -> dict[str, Any]:
    """The `training` and `timing` sections of `metrics.json`, from the report of each split."""
    if not reports:
        return {}
    keys = ("batch_size", "workers", "device", "step", "untrained_score", "best_epoch", "history")
    kept = {name: {key: report[key] for key in keys if key in report} for name, report in reports.items()}
    training = {"metric": metric, **kept.pop("train", {"best_epoch": 0}), **({"folds": kept} if kept else {})}
    examples, seconds = (sum(report[key] for report in reports.values()) for key in ("examples", "seconds"))
    return {"training": training, "timing": {"train_examples_per_second": examples / seconds}}


def _given(value: Any, auto: Any) -> Any:
    return auto if value == "auto" else value


def _load(ranker: Any, folder: Path, numbers: Sequence[int]) -> Examples:
    examples: Examples = ranker.examples(read_shards(folder, numbers))
    return examples


def _pretraining(ranker: Any) -> nn.Module:
    network = ranker.new_network()
    network.is_pretraining = True
    return network  # type: ignore[no-any-return]
