"""A step that a GPU replays as one CUDA graph. Launched one by one, its hundreds of small kernels wait for Python."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from sessionrank_models.arrays import Array
from sessionrank_models.recommend.room import Room
from sessionrank_models.step import Stepper


class CapturedStepper(Stepper):
    """The host builds the next batch while the GPU works. A batch that outgrows its `Room` is captured anew."""

    def __init__(self, network: nn.Module, **options: Any) -> None:
        super().__init__(network, **options)
        self.captures = 0
        self._rate = torch.zeros((), device=self.device)
        self._steps: dict[int, tuple[Room, Callable[[], Tensor]]] = {}
        self._room: Room | None = None
        self._pool: Any = None
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None

    @staticmethod
    def suits(network: nn.Module) -> bool:
        """Several workers must exchange gradients within a step, and launch their kernels one by one."""
        is_alone = not dist.is_initialized() or dist.get_world_size() == 1
        return is_alone and next(network.parameters()).is_cuda and getattr(network, "has_fixed_shapes", False)

    def batch(self, examples: Any, rows: Array) -> Any:
        return examples.batch(np.append(rows, rows[-1]), torch.device("cpu"))

    def step(self, batch: Any, size: int, number: int, learning_rate: float) -> Tensor:
        self._rate.fill_(learning_rate)
        if size in self._steps and self._steps[size][0].load(batch):
            with self._seeded(number):
                return self._steps[size][1]()
        room = self._room = Room(batch, self.device, self._room)
        room.load(batch)
        run, self.captures = partial(self._run, room, size), self.captures + 1
        with self._seeded(number), self._on_own_stream():  # this also makes all that a step makes only once
            loss = run()
        self._steps[size] = room, self._captured(run) if self._stream else run
        return loss

    def _run(self, room: Room, size: int) -> Tensor:
        return self._step(room.labelled, size, self._rate)

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """CUDA cannot capture its default stream, and its libraries set up each stream on first use."""
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream) if self._stream else nullcontext():
            yield
        if self._stream:
            torch.cuda.current_stream().wait_stream(self._stream)

    def _captured(self, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """Capturing runs nothing. Steps never overlap and keep no result, so their graphs share memory."""
        graph, self._pool = torch.cuda.CUDAGraph(), self._pool or torch.cuda.graph_pool_handle()
        graph.register_generator_state(self._random)
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            loss = run()

        def replay() -> Tensor:
            graph.replay()
            return loss.clone()

        return replay
