"""A network under test, with simulated requests of its task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from sessionrank_models.arrays import Array
from sessionrank_models.devices import Precision
from sessionrank_models.step import Stepper


class Subject(ABC):
    RULE: ClassVar[str]
    STEPS: ClassVar[int]
    BATCH: ClassVar[int]

    def __init__(self, config: Any) -> None:
        self.config, self.random = config, np.random.default_rng(0)

    def train(self, device: torch.device | str = "cpu", precision: Precision = "float32") -> None:
        torch.manual_seed(0)
        self.network = self.new_network().to(device)
        stepper, examples = Stepper(self.network, seed=0, precision=precision), self.training_examples()
        rate = max(self.config.LEARNING_RATE, 5e-4)
        for step in range(self.STEPS):
            batch = examples.batch(self.random.choice(len(examples), self.BATCH, replace=False), stepper.device)
            stepper.step(batch, self.BATCH, step, rate * (1 - step / self.STEPS))

    @abstractmethod
    def new_network(self) -> Any: ...

    @abstractmethod
    def training_examples(self) -> Any: ...

    @abstractmethod
    def new_cases(self) -> tuple[list[Any], list[int]]:
        """Requests that follow the rule, and the place of each one's answer among its scores."""

    @abstractmethod
    def odd_cases(self) -> list[Any]: ...

    @abstractmethod
    def scores(self, cases: Sequence[Any]) -> list[Array]:
        """Of requests as they are served: in one batch, and with no answer anywhere."""

    @abstractmethod
    def with_other_answers(self) -> Iterator[tuple[Array, Array]]:
        """Scores of one request as training and evaluation present it, with one answer and with another."""
