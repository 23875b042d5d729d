"""What a cluster has or may start, and how training workers fit onto that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import yaml

from sessionrank.config.sections import TrainConfig
from sessionrank.errors import SessionRankError
from sessionrank.runtime import ray_internals

MAX_THREADS = 8
"""A worker's tensors are too small to keep more cores busy."""
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
"""`ray up` leaves the cluster's node types in this file, in the head's home."""
_MAX_NODES = 10_000


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float

    @classmethod
    def of(cls, resources: Mapping[str, float]) -> "Node":
        return cls(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), resources.get("memory") or math.inf)


@dataclass(frozen=True)
class Placement:
    workers: int
    threads: int
    gpu: bool

    def __str__(self) -> str:
        return f"{self.workers} {'GPU' if self.gpu else 'CPU'}{'s' * (self.workers > 1)}"

    def room(self, nodes: Sequence[Node]) -> int:
        """How many such workers the nodes hold."""
        return sum(min(node.cpus // self.threads, node.gpus if self.gpu else node.cpus) for node in nodes)

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.threads} | ({"GPU": 1} if self.gpu else {})


@dataclass(frozen=True)
class Capacity:
    """The nodes that Ray has, and those that its autoscaler may add."""

    nodes: Sequence[Node]
    is_limit: bool
    """False where more nodes may come, as under KubeRay, whose limits a job cannot read."""
    one_machine: bool = False

    @classmethod
    def of_cluster(cls) -> "Capacity":
        """As the driver sees it.

        Without a Ray it is one core. This process cannot bind its threads, and beside any busy program two unbound
        threads train several times more slowly than one.
        """
        if not ray.is_initialized():
            return cls([Node(1, 0, ray_internals.available_memory())], True, True)
        live = live_nodes()
        if ray_internals.started_by_this_process():
            return cls(live, True, len(live) == 1)
        file = Path.home() / BOOTSTRAP_FILE
        if not (workers := autoscaled_workers(yaml.safe_load(file.read_text()) if file.is_file() else {})):
            return cls(live, False)
        planned = [*live_nodes(ray_internals.HEAD_RESOURCE), *workers]
        return cls(max(planned, live, key=lambda nodes: sum(node.cpus for node in nodes)), True)

    def uses_gpus(self, config: TrainConfig) -> bool:
        return config.device == "gpu" or (config.device == "auto" and any(node.gpus for node in self.nodes))

    def nodes_for(self, gpu: bool) -> list[Node]:
        """Work for CPUs is planned without the GPU nodes, if there are others."""
        usable = [node for node in self.nodes if node.cpus]
        return [node for node in usable if bool(node.gpus) == gpu] or ([] if gpu else usable)

    def require(self, config: TrainConfig) -> None:
        """Refuse a GPU, or more workers, than there can ever be."""
        needed = Placement(1 if config.workers == "auto" else config.workers, 1, self.uses_gpus(config))
        if not self.is_limit or (room := needed.room(self.nodes)) >= needed.workers:
            return
        if needed.gpu and not room:
            cause = "this machine has none" if self.one_machine else "no node type of the cluster has one"
            raise SessionRankError(f"train.device=gpu needs a GPU, and {cause}")
        there = "there are" if self.one_machine else "the cluster may grow to"
        raise SessionRankError(f"train.workers={config.workers} needs {needed}, and {there} {room}")

    def place(self, config: TrainConfig, smallest_batch: int, bytes_each: int, worker_batch: int) -> Placement:
        """`workers: auto` is one for each GPU or, without any, for each `MAX_THREADS` cores."""
        gpu, workers = self.uses_gpus(config), config.workers
        nodes = self.nodes_for(gpu)
        memory = math.inf if gpu or not self.is_limit else sum(node.memory for node in nodes)
        if workers == "auto":
            wanted = Placement(1, 1 if gpu else MAX_THREADS, gpu).room(nodes)
            workers = int(max(min(wanted, smallest_batch // worker_batch, memory / bytes_each), 1))
        if workers > smallest_batch:
            raise SessionRankError(f"train.workers={workers} is more than the {smallest_batch} examples of a batch")
        if workers * bytes_each > memory:
            raise SessionRankError(
                f"training needs {workers * bytes_each / 1e9:.1f} GB for weights and optimiser state, and there are "
                f"{memory / 1e9:.1f} GB; use a smaller model, fewer items or fewer workers"
            )
        return widest(workers, gpu, nodes)


def autoscaled_workers(cluster: Mapping[str, Any]) -> list[Node]:
    """The most workers that a cluster file allows. Where its overall limit binds, the largest are counted."""
    most, types = cluster.get("max_workers", _MAX_NODES), cluster.get("available_node_types", {})
    workers = [
        Node.of(kind.get("resources", {}))
        for name, kind in types.items()
        if name != cluster.get("head_node_type")
        for _ in range(min(kind.get("max_workers", most), _MAX_NODES))
    ]
    return sorted(workers, key=lambda node: (node.gpus, node.cpus), reverse=True)[:most]


def live_nodes(resource: str = "") -> list[Node]:
    """Those that run now, or those among them that have a resource."""
    every = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [Node.of(resources) for resources in every if not resource or resource in resources]


def widest(workers: int, gpu: bool, nodes: Sequence[Node]) -> Placement:
    """So many workers, with as many threads each as the nodes allow."""
    options = (Placement(workers, threads, gpu) for threads in range(MAX_THREADS, 1, -1))
    return next((option for option in options if option.room(nodes) >= workers), Placement(workers, 1, gpu))
