"""Fitting training onto the machines that Ray has, or refusing at once."""

from dataclasses import dataclass
from typing import Any, Literal

import ray

from sessionrank.errors import SessionRankError

MAX_THREADS = 8
"""A worker's tensors are too small to keep more cores busy."""


@dataclass(frozen=True)
class Placement:
    workers: int
    threads: int
    gpu: bool

    @property
    def runtime_env(self) -> dict[str, Any]:
        """A worker that has every core binds a thread to each.

        Else one other busy program puts two threads on a core, where each waits for the other: forty times slower.
        """
        if self.gpu or not 1 < self.threads == cpus():
            return {}
        # Numba would count the one core that its importing thread is bound to.
        return {"env_vars": {"OMP_PROC_BIND": "true", "NUMBA_NUM_THREADS": str(self.threads)}}


def cpus() -> int:
    return max(int(ray.cluster_resources().get("CPU", 1)), 1)


def check_workers(workers: int | Literal["auto"]) -> None:
    gpus = int(ray.cluster_resources().get("GPU", 0))
    kind, available = ("GPU", gpus) if 0 < gpus <= cpus() else ("CPU", cpus())
    if workers != "auto" and workers > available:
        raise SessionRankError(f"train.workers={workers} needs {workers} {kind}s, and there are {available}")


def place(workers: int | Literal["auto"], smallest_batch: int, bytes_each: int, worker_batch: int) -> Placement:
    """`auto` is one worker for each GPU or, without any, for each `MAX_THREADS` cores."""
    gpus = int(ray.cluster_resources().get("GPU", 0))
    memory = ray.cluster_resources()["memory"]
    if workers == "auto":
        wanted = min(gpus, cpus()) or min(cpus() // MAX_THREADS, int(memory // bytes_each))
        workers = max(min(wanted, smallest_batch // worker_batch), 1)
    if workers > smallest_batch:
        raise SessionRankError(f"train.workers={workers} is more than the {smallest_batch} examples of a batch")
    if not gpus and workers * bytes_each > memory:
        raise SessionRankError(
            f"training needs {workers * bytes_each / 1e9:.1f} GB for weights and optimiser state, and there are "
            f"{memory / 1e9:.1f} GB; use a smaller model, fewer items or fewer workers"
        )
    return Placement(workers, min(cpus() // workers, MAX_THREADS), gpus > 0)
