"""Tensors of fixed shapes that stay on a device, into which batch after batch is copied."""

import math
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sessionrank_models.arrays import Array, offsets_of, ranges
from sessionrank_models.recommend.batch import Batch

_ALIGNMENT = 16


def _with_headroom(size: int) -> int:
    return size + size // 16 + 6 * math.isqrt(size) + 8


class Room:
    """It holds a batch, on the host, whose last prefix is a spare one; and its targets and their weights.

    Each tensor is filled up with its last row. All padding thus belongs to the spare prefix, which has no target.
    Sizes that are equal in every batch get equal room, so the tensors still fit each other.
    """

    def __init__(self, labelled: tuple[Any, ...], device: torch.device, outgrown: "Room | None" = None) -> None:
        batch, *labels = labelled
        steps = zip_longest(map(_with_headroom, batch.batch_sizes), outgrown.steps if outgrown else (), fillvalue=0)
        self.steps: tuple[int, ...] = tuple(map(max, steps))
        leaves = list(_leaves(batch := self._widened(batch)))
        wanted = (_with_headroom(_size(leaf)) for leaf in leaves)
        self.sizes: list[int] = list(map(max, wanted, outgrown.sizes) if outgrown else wanted)
        inputs = {id(batch.inputs), id(batch.marks)}
        self.sizes = [sum(self.steps) if id(x) in inputs else size for x, size in zip(leaves, self.sizes, strict=True)]
        self._kinds = [
            *((size, leaf) for size, leaf in zip(self.sizes, leaves, strict=True) if isinstance(leaf, Tensor)),
            *((len(label) - 1, label) for label in labels),
        ]
        widths = [size * math.prod(like.shape[1:]) * like.itemsize for size, like in self._kinds]
        firsts = offsets_of(np.array(widths) + np.negative(widths) % _ALIGNMENT).tolist()
        self._places = [slice(first, first + width) for first, width in zip(firsts, widths, strict=False)]
        self._bytes = torch.empty(firsts[-1], dtype=torch.uint8, device=device)
        views = (
            self._bytes[place].view(like.dtype).view(size, *like.shape[1:])
            for place, (size, like) in zip(self._places, self._kinds, strict=True)
        )
        fixed = iter([next(views) if torch.is_tensor(x) else size for x, size in zip(leaves, self.sizes, strict=True)])
        self._batch = _mapped(batch, lambda leaf: next(fixed))
        self._labels = list(views)

    @property
    def labelled(self) -> tuple[Any, ...]:
        """A new `Batch` of the same tensors, which has remembered nothing about their values."""
        return _mapped(self._batch, lambda leaf: leaf), *self._labels

    def load(self, labelled: tuple[Any, ...]) -> bool:
        """Whether it fits. The copy to a GPU does not make the host wait."""
        batch, *labels = labelled
        if any(size > room for size, room in zip_longest(batch.batch_sizes, self.steps, fillvalue=0)):
            return False
        leaves = list(_leaves(self._widened(batch)))
        if any(_size(leaf) > room for leaf, room in zip(leaves, self.sizes, strict=True)):
            return False
        staged = torch.empty(len(self._bytes), dtype=torch.uint8, pin_memory=self._bytes.is_cuda)
        arrays = [leaf.numpy() for leaf in leaves if isinstance(leaf, Tensor)] + [x.numpy()[:-1] for x in labels]
        whole = staged.numpy()
        for array, place in zip(arrays, self._places, strict=True):
            values, flat = whole[place].view(array.dtype), array.reshape(-1)
            values[: len(flat)] = flat
            if len(flat):
                values[len(flat) :].reshape(-1, len(flat) // len(array))[:] = array[-1]
        self._bytes.copy_(staged, non_blocking=True)
        return True

    def _widened(self, batch: Batch) -> Batch:
        """With `steps` runs at each step. The new inputs come after the real ones, which therefore never read them."""
        places = ranges(offsets_of(np.array(self.steps))[: len(batch.batch_sizes)], np.array(batch.batch_sizes))
        sources = np.arange(sum(self.steps)) % len(places)
        sources[places] = np.arange(len(places))
        changes: dict[str, Array] = {name: places[getattr(batch, name).numpy()] for name in batch.INTO_INPUTS}
        for name in ("inputs", "marks"):
            if (values := getattr(batch, name)) is not None:
                changes[name] = values.numpy()[sources]
        tensors: Any = {name: torch.from_numpy(array) for name, array in changes.items()}
        return replace(batch, batch_sizes=self.steps, **tensors)


def _size(leaf: Tensor | int) -> int:
    return leaf if isinstance(leaf, int) else leaf.shape[0]


def _leaves(value: Any) -> Iterator[Tensor | int]:
    for part in (getattr(value, field.name) for field in fields(value)):
        if isinstance(part, Tensor | int):
            yield part
        elif is_dataclass(part):
            yield from _leaves(part)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Tensor | int):
        return change(value)
    if not is_dataclass(value) or isinstance(value, type):
        return value
    return replace(value, **{field.name: _mapped(getattr(value, field.name), change) for field in fields(value)})
