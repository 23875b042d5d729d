"""Running the loop's phases on a group of Ray Train workers."""

import json
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import ray.train.torch
import torch
import torch.distributed as dist
from ray.train import RunConfig, ScalingConfig
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from sessionrank.cluster.resources import place
from sessionrank.job.config import TrainConfig
from sessionrank.progress import Progress
from sessionrank.storage import PARTIAL, read_json
from sessionrank.training.course import Phase
from sessionrank.training.loop import Loop

_STATUS = "status.json"


def train(
    phases: Sequence[Phase], config: TrainConfig, parameters: int, progress: Progress, worker_batch: int
) -> list[dict[str, Any]]:
    """Run, in order, the phases that have not ended. Returns the report of each.

    `workers: auto` leaves each worker at least `worker_batch` examples of a batch.
    """
    if left := [phase for phase in phases if not phase.report.exists()]:
        smallest_batch = min(phase.smallest_batch(config.seed) for phase in left)
        placement = place(config.workers, smallest_batch, 16 * parameters, worker_batch)
        left[0].folder.mkdir(parents=True, exist_ok=True)
        with (
            progress.stage("Training") as update,
            tempfile.TemporaryDirectory(PARTIAL, ".", left[0].folder, ignore_cleanup_errors=True) as scratch,
        ):
            trainer = TorchTrainer(
                _work,
                train_loop_config={
                    "phases": left,
                    "config": config,
                    "threads": placement.threads,
                    "scratch": scratch,
                },
                torch_config=_FileRendezvousConfig(file=f"{scratch}/rendezvous"),
                scaling_config=ScalingConfig(
                    num_workers=placement.workers,
                    use_gpu=placement.gpu,
                    resources_per_worker={"CPU": placement.threads} | ({"GPU": 1} if placement.gpu else {}),
                ),
                run_config=RunConfig(  # type: ignore[call-arg]  # mypy sees Ray Train's first version
                    name="ray-train", storage_path=scratch, worker_runtime_env=placement.runtime_env
                ),
            )
            fitted = _fit_in_background(trainer)
            while not wait([fitted], timeout=0.25).done:
                with suppress(OSError, ValueError):  # not written yet, or being written
                    update(*json.loads(Path(scratch, _STATUS).read_text()))
            fitted.result()
    return [read_json(phase.report) for phase in phases]


def _fit_in_background(trainer: TorchTrainer) -> "Future[Any]":
    """On the main thread Ray Train would take over Ctrl-C, and exit with code 0."""
    fitted: Future[Any] = Future()

    def fit() -> None:
        try:
            fitted.set_result(trainer.fit())
        except BaseException as error:
            fitted.set_exception(error)

    threading.Thread(target=fit, daemon=True).start()
    return fitted


def _work(settings: dict[str, Any]) -> None:
    def update(done: float, total: float, remark: str) -> None:
        if dist.get_rank() == 0:
            Path(settings["scratch"], _STATUS).write_text(json.dumps([done, total, remark]))

    torch.set_num_threads(settings["threads"])
    for phase in settings["phases"]:
        Loop(phase, settings["config"], ray.train.torch.get_device(), update).run()
        dist.barrier()  # the next phase starts from the weights that worker 0 writes


@dataclass
class _FileRendezvousConfig(TorchConfig):
    """Workers meet through a file. Ray's default, torch's TCP store, listens on every interface with no token."""

    file: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileRendezvous


class _FileRendezvous(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        workers, backend, file = len(worker_group), backend_config.backend, backend_config.file
        ray.get(
            [worker_group.execute_single_async(rank, _join, backend, file, rank, workers) for rank in range(workers)]
        )


def _join(backend: str, file: str, rank: int, workers: int) -> None:
    store = dist.FileStore(file, workers)  # type: ignore[attr-defined]
    dist.init_process_group(backend, store=store, rank=rank, world_size=workers)
