"""One optimiser step of any network, on one process or under DDP. It needs no Ray."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sessionrank_models.devices import Precision, mixed_precision
from sessionrank_models.offsets import Array
from sessionrank_models.optimizer import RowAdam, summed_by_row


class _SumOverWorkers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        total = value.clone()
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverWorkers.forward(ctx, gradient.contiguous())


@dataclass(frozen=True)
class Step:
    """What a loss may know of the global batch, of which it is given the rows `share`."""

    size: int
    share: slice
    random: torch.Generator
    """On the network's device. It draws the same numbers on every worker."""

    @property
    def rows(self) -> int:
        """How many this worker has. On a GPU a batch may be padded beyond them."""
        return int(self.share.stop - self.share.start)

    def uniform(self, count: int) -> Tensor:
        return torch.rand(count, generator=self.random, dtype=torch.float64, device=self.random.device)

    def gather(self, rows: Tensor) -> Tensor:
        """The rows of all workers in batch order. Gradients flow back to the worker that made each."""
        if len(rows) == self.size:
            return rows
        padded = nn.functional.pad(rows, (0, 0, self.share.start, self.size - self.share.stop))
        return cast(Tensor, _SumOverWorkers.apply(padded))


class Stepper:
    """Owns a network's optimiser. `network(batch, step)` returns the loss summed over the batch.

    A table (`nn.Embedding(sparse=True)`) is quickest if it is looked up once a step, through `devices.of_each`.
    Only the rows that were read are updated and sent between workers; DDP handles every other weight.
    """

    def __init__(
        self, network: nn.Module, *, seed: int, weight_decay: float = 0.0, precision: Precision = "auto"
    ) -> None:
        self.network = network
        self.seed = seed
        self.device = next(network.parameters()).device
        self.rank, self.workers = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.optimizer = RowAdam(list(network.parameters()), weight_decay)
        self.precision = precision
        self._tables = {
            f"{name}.weight": module.weight
            for name, module in network.named_modules()
            if isinstance(module, nn.Embedding) and module.sparse
        }
        self._random, self._forward = torch.Generator(self.device), network
        if self.workers > 1 and sum(weight.requires_grad for weight in network.parameters()) > len(self._tables):
            DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(network, list(self._tables))
            self._forward = DistributedDataParallel(network, broadcast_buffers=False, find_unused_parameters=True)

    def share(self, size: int) -> slice:
        """This worker's rows of a global batch of `size` examples."""
        return slice(size * self.rank // self.workers, size * (self.rank + 1) // self.workers)

    def batch(self, examples: Any, rows: Array) -> Any:
        """What `step` takes, for a global batch of these rows."""
        return examples.batch(rows[self.share(len(rows))], self.device)

    def backward(self, batch: Any, size: int, number: int) -> Tensor:
        """Set the gradients of the global batch's mean loss. Returns this worker's part of that loss."""
        with self._seeded(number):
            return self._backward(batch, size)

    def step(self, batch: Any, size: int, number: int, learning_rate: float) -> Tensor:
        """Step `number` on this worker's share of a global batch. Its randomness depends on nothing else."""
        with self._seeded(number):
            return self._step(batch, size, learning_rate)

    def _step(self, batch: Any, size: int, learning_rate: float | Tensor) -> Tensor:
        loss = self._backward(batch, size)
        self.optimizer.step(learning_rate)
        return loss

    def _backward(self, batch: Any, size: int) -> Tensor:
        self.network.train()
        self.network.zero_grad()
        with mixed_precision(self.precision, self.device):
            loss: Tensor = self._forward(batch, Step(size, self.share(size), self._random)) / size
        (loss * self.workers).backward()  # DDP averages over workers
        for table in self._tables.values():
            if table.grad is None:
                continue
            rows, values = summed_by_row(table.grad._indices()[0], table.grad._values())
            if self.workers > 1:
                rows, values = self._average_rows(rows, values)
            table.grad = torch.sparse_coo_tensor(rows[None], values, table.shape, check_invariants=False)
        return loss.detach()

    @contextmanager
    def _seeded(self, number: int) -> Iterator[None]:
        """Dropout draws from torch's own generator, and differs between workers."""
        cuda = self.device.type == "cuda"
        generator = torch.cuda.default_generators[self.device.index] if cuda else torch.default_generator
        before = generator.get_state()
        seeds = np.random.SeedSequence([self.seed, number]).generate_state(self.rank + 2).tolist()
        self._random.manual_seed(seeds[0])
        generator.manual_seed(seeds[-1])
        try:
            yield
        finally:
            generator.set_state(before)

    def _average_rows(self, rows: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        most = torch.tensor(len(rows), device=rows.device)
        dist.all_reduce(most, dist.ReduceOp.MAX)
        padded = torch.cat([rows, rows[:1].expand(int(most) - len(rows))])
        everyones = [torch.empty_like(padded) for _ in range(self.workers)]
        dist.all_gather(everyones, padded)
        union = torch.cat(everyones).unique()
        total = values.new_zeros(len(union), values.shape[1])
        total.index_copy_(0, torch.searchsorted(union, rows), values / self.workers)
        dist.all_reduce(total)
        return union, total


def learnt_state(network: nn.Module) -> dict[str, Tensor]:
    """A network's state without its frozen weights, which come from where they were first loaded."""
    frozen = {name for name, weight in network.named_parameters() if not weight.requires_grad}
    return {name: tensor for name, tensor in network.state_dict().items() if name not in frozen}


def load_learnt(network: nn.Module, state: Mapping[str, Tensor]) -> None:
    network.load_state_dict({**network.state_dict(), **state})
