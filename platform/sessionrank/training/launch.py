"""Running the loop's phases: as one Ray task, on a group of Ray Train workers, or in this very process."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from sessionrank.config.job import Job
from sessionrank.config.sections import TrainConfig
from sessionrank.errors import SessionRankError, TransientError
from sessionrank.logger import Logger, Status
from sessionrank.runtime import workers
from sessionrank.runtime.datasets import has_ray
from sessionrank.runtime.resources import Capacity, Placement
from sessionrank.runtime.trial import TRIAL
from sessionrank.runtime.waiting import NodeWait
from sessionrank.storage import read_json
from sessionrank.training.loop import Loop
from sessionrank.training.phases import Phase

_ERRORS = {"input": SessionRankError, "transient": TransientError, "code": RuntimeError}


@dataclass(frozen=True)
class _Work:
    phases: Sequence[Phase]
    config: TrainConfig
    placement: Placement
    rungs: Sequence[float]
    bytes_each: int
    """Of a worker's weights, gradients and optimiser state."""

    def run(self, report: Callable[[Status], None]) -> None:
        device, threads = self._device(), torch.get_num_threads()
        torch.set_num_threads(self.placement.threads)
        try:
            for phase in [phase for phase in self.phases if not phase.report.exists()]:
                Loop(phase, self.config, device, report, self.rungs).run()
                if dist.is_initialized():
                    dist.barrier()  # the next phase starts from the weights that worker 0 writes
        except torch.OutOfMemoryError:
            raise SessionRankError(
                "the GPU ran out of memory; lower train.batch_size, or use a smaller model"
            ) from None
        finally:
            torch.set_num_threads(threads)  # Ray gives this process other tasks

    def alone(self, post: workers.Post) -> None:
        """Ray Train would take ten seconds to start a group of one."""
        self.run(lambda status: post("status", asdict(status)))

    def on_group(self, one_machine: bool, post: workers.Post) -> None:
        from sessionrank.training.group import run_on_group  # Ray Train is slow to import

        run_on_group(self.run, self.placement, one_machine, post)

    def _device(self) -> torch.device:
        if self.placement.gpu and torch.cuda.is_available():
            if (there := torch.cuda.mem_get_info()[1]) < self.bytes_each:
                raise SessionRankError(
                    f"training needs {self.bytes_each / 1e9:.1f} GB for weights and optimiser state, and the GPU has "
                    f"{there / 1e9:.1f} GB; use a smaller model or fewer items"
                )
            return torch.device("cuda", torch.cuda.current_device())
        if self.config.device == "gpu":
            raise SessionRankError(
                f"train.device=gpu, but torch {torch.__version__} finds no usable GPU on the node that declares one; "
                "check its driver, and that torch is a CUDA build"
            )
        return torch.device("cpu")


def train(
    phases: Sequence[Phase], job: Job, parameters: int, logger: Logger, title: str = "Training"
) -> dict[str, dict[str, Any]]:
    """Run, in order, the phases that have not ended. Returns the report of each, by its name."""
    config, worker_batch, thread_batch = job.train, job.model.WORKER_BATCH, job.model.THREAD_BATCH
    if left := [phase for phase in phases if not phase.report.exists()]:
        smallest_batch, trial = min(phase.smallest_batch(config.seed) for phase in left), TRIAL.get()
        capacity = trial.capacity if trial else Capacity.of_cluster()
        wanted = config.model_copy(update={"workers": trial.placement.workers}) if trial else config
        placement = capacity.place(wanted, smallest_batch, bytes_each := 16 * parameters, worker_batch)
        if thread_batch:
            useful = max(smallest_batch // placement.workers // thread_batch, 1)
            placement = replace(placement, threads=min(placement.threads, useful))
        work = _Work(left, config, trial.placement if trial else placement, trial.rungs if trial else (), bytes_each)
        with logger.stage(title) as update:

            def report(status: Status) -> None:
                update(status.step, status.steps, status.remark)
                logger.curve(status)
                if trial:
                    trial.report(status.curve)

            if placement.workers == 1 and (trial or not has_ray()):
                work.run(report)
            else:
                _on_workers(work, capacity, logger, report)
        if placement.gpu and read_json(left[0].report)["device"] == "cpu":
            logger.say("Torch found no usable GPU on the nodes that declare one, so it trained on their CPUs.")
    return {phase.name: read_json(phase.report) | {"batch_size": phase.batch_size} for phase in phases}


def _on_workers(work: _Work, capacity: Capacity, logger: Logger, report: Callable[[Status], None]) -> None:
    def on_change(name: str, value: Any) -> None:
        if name == "status":
            report(Status(**value))
        elif name == "lost":
            logger.say("A training worker was lost. Training goes on from its checkpoint.")
        else:
            raise _ERRORS[value[0]](value[1])

    wait = NodeWait(work.placement, work.config.wait_minutes, logger.say)
    if work.placement.workers == 1:
        workers.follow(work.alone, workers.one_worker(work.placement, capacity), wait, on_change)
    else:
        workers.follow(partial(work.on_group, capacity.one_machine), workers.beside_driver(), wait, on_change)
