"""The training loop of every network. It runs alone or, in a process group, as one of several DDP workers.

Every worker walks the same global batches and takes its share of each, so the number of workers changes
neither the batches nor their order, and the step count alone says where training stands.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from sessionrank.artifacts.tensors import save_tensors
from sessionrank.config.sections import TrainConfig
from sessionrank.errors import SessionRankError
from sessionrank.logger import Status
from sessionrank.storage import remove, write_json
from sessionrank.training.checkpoint import State, checkpoint_writer, load_checkpoint
from sessionrank.training.phases import Examples, Phase
from sessionrank_models.recommend.capture import CapturedStepper
from sessionrank_models.step import Stepper, learnt_state

REPORT_STEPS = 20


class Loop:
    """`report` is called on every worker at the same steps.

    The network is validated at each epoch's end, and at the shares of all steps in `rungs`.
    """

    def __init__(
        self, phase: Phase, config: TrainConfig, device: torch.device, report: Callable[[Status], None],
        rungs: Sequence[float] = (),
    ) -> None:  # fmt: skip
        self.phase, self.config, self._report = phase, config, report
        torch.manual_seed(config.seed)
        network = phase.data.network().to(device)
        kind = CapturedStepper if config.cuda_graphs and CapturedStepper.suits(network) else Stepper
        self.stepper = kind(network, seed=config.seed, weight_decay=config.weight_decay, precision=config.precision)
        self.state = load_checkpoint(phase.checkpoint, self.stepper) if phase.checkpoint.exists() else State()
        self._epochs = [phase.windows(config.seed, epoch) for epoch in range(phase.epochs)]
        self._steps = [sum(batches for _, batches in windows) for windows in self._epochs]
        self._rungs = {math.ceil(rung * sum(self._steps)) for rung in rungs if phase.data.validator}
        self._loaded: tuple[list[int], Examples] | None = None
        self._validator = phase.data.validator and phase.data.validator(self.stepper.rank, self.stepper.workers)
        self._saved_at, self._writer = time.monotonic(), ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def run(self) -> None:
        """Train to the end, from the checkpoint if there is one, and leave the weights and the report."""
        state = self.state
        self._tell("started")
        if self._validator and not state.step and (untrained := self.phase.data.untrained):
            state.untrained_score = self._judge(untrained().to(self.stepper.device), epoch=0)
        with self._writer:
            while len(state.history) < min(self.phase.epochs, state.best_epoch + self.config.patience):
                self._train_epoch(len(state.history))
                self._close_epoch()
        self._finish_saving()
        if self.stepper.rank == 0:
            write_json(
                self.phase.report, asdict(state) | {"workers": self.stepper.workers, "device": self.stepper.device.type}
            )
            remove(self.phase.checkpoint)

    def _train_epoch(self, epoch: int) -> None:
        state, total, losses = self.state, sum(self._steps), []
        last_step, started = sum(self._steps[: epoch + 1]), time.perf_counter()
        for batch, size in self._batches(epoch):
            decay = 1 - state.step / total if self.config.schedule == "linear" else 1
            losses.append(self.stepper.step(batch, size, state.step, self.phase.learning_rate * decay))
            state.step += 1
            state.examples += size
            if state.step % REPORT_STEPS == 0 or state.step == last_step or state.step in self._rungs:
                (loss,) = self._sum([float(torch.stack(losses).sum())])
                if not math.isfinite(loss):
                    raise SessionRankError(f"training diverged by step {state.step}; lower train.learning_rate")
                state.epoch_loss += loss
                state.seconds += time.perf_counter() - started
                speed = f"{state.examples / state.seconds:,.0f} examples/s"
                self._tell(f"epoch {epoch + 1}, loss {loss / len(losses):.3f}, {speed}")
                if state.step in self._rungs and state.step < last_step:
                    self._extend_curve(self._validate(self.stepper.network), loss / len(losses))
                if time.monotonic() - self._saved_at >= self.config.checkpoint_seconds:
                    self._save()
                losses, started = [], time.perf_counter()

    def _batches(self, epoch: int) -> Iterator[tuple[Any, int]]:
        """This worker's share of each batch that the epoch has left, and the size of the whole batch."""
        first = sum(self._steps[:epoch])
        for number, (shards, batches) in enumerate(self._epochs[epoch]):
            if self.state.step < first + batches:
                if self._loaded is None or self._loaded[0] != shards:
                    self._loaded = shards, self.phase.data.load(shards)
                window = self._loaded[1]
                random = np.random.default_rng([self.config.seed, epoch, number + 1])
                order = window.order(random) if hasattr(window, "order") else random.permutation(len(window))
                for rows in np.array_split(order, batches)[self.state.step - first :]:
                    yield self.stepper.batch(window, rows), len(rows)
            first += batches

    def _close_epoch(self) -> None:
        state, epoch = self.state, len(self.state.history) + 1
        score = self._judge(self.stepper.network, epoch)
        state.history.append({"epoch": epoch, "loss": state.epoch_loss / self._steps[epoch - 1], "score": score})
        state.epoch_loss = 0.0
        if score is not None:
            self._extend_curve(score, state.history[-1]["loss"])
        self._save()

    def _extend_curve(self, score: float, loss: float) -> None:
        step = self.state.step
        self.state.curve.append({"step": step, "progress": step / sum(self._steps), "score": score, "loss": loss})
        self._tell(f"validation {score:.4f}")

    def _tell(self, remark: str) -> None:
        name, state = self.phase.name, self.state
        self._report(Status(name, state.step, sum(self._steps), f"{name} {remark}", state.curve))

    def _validate(self, network: torch.nn.Module) -> float:
        assert self._validator
        with torch.no_grad():
            scores = self._validator(network.eval())
        total, count = self._sum([float(scores.sum()), len(scores)])
        return total / count

    def _judge(self, network: torch.nn.Module, epoch: int) -> float | None:
        """Validate a network, and keep its weights if they are the best so far."""
        state, score = self.state, self._validate(network) if self._validator else None
        if score is None or state.best_score is None or score >= state.best_score:
            state.best_epoch, state.best_score = epoch, score
            if self.stepper.rank == 0:
                save_tensors(self.phase.weights, learnt_state(network))
        return score

    def _save(self) -> None:
        if self.stepper.rank == 0:  # all workers hold the same weights and moments
            self._finish_saving()
            self._saving = self._writer.submit(checkpoint_writer(self.phase.checkpoint, self.stepper, self.state))
        self._saved_at = time.monotonic()

    def _finish_saving(self) -> None:
        """Raises what went wrong with the last checkpoint."""
        if self._saving:
            self._saving.result()

    def _sum(self, values: list[float] | tuple[float, ...]) -> list[float]:
        totals = torch.tensor(values, dtype=torch.float64, device=self.stepper.device)
        if self.stepper.workers > 1:
            dist.all_reduce(totals)
        return totals.tolist()
