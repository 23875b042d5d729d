"""`run` and `evaluate`: checking a job, finding it a folder and a Ray, and publishing its figures."""

import os
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sessionrank import storage
from sessionrank.api.frames import Table, as_file, is_table
from sessionrank.api.inheritance import inheriting_job
from sessionrank.api.results import Metrics, Run
from sessionrank.api.uploads import kept
from sessionrank.artifacts.inputs import Inputs
from sessionrank.artifacts.model_folder import open_model_folder
from sessionrank.artifacts.run_folder import check_owner, claim
from sessionrank.config import settings
from sessionrank.config.job import Job, load_job
from sessionrank.config.plugins import plugin_for, plugin_of
from sessionrank.data.tables.streams import PACKING
from sessionrank.errors import SessionRankError
from sessionrank.evaluation.report import REPORT, write_report
from sessionrank.logger import Logger
from sessionrank.runtime.datasets import has_ray
from sessionrank.runtime.session import ADDRESS, ray_session
from sessionrank.tasks import get_task
from sessionrank.tuning.space import SearchSpace

SMALL_BYTES = 2 << 20
"""On less plain text than this, about 50,000 events, Ray's workers take longer to start than they save."""
_PLAIN_TEXT = (".csv", ".tsv", ".txt", ".json", ".jsonl")


def run(
    job: Job | Mapping[str, Any] | storage.PathLike | None = None,
    out: storage.PathLike | None = None,
    overrides: settings.Overrides = (),
    *,
    data: Table | storage.PathLike | None = None,
    items: Table | storage.PathLike | None = None,
    quiet: bool = False,
) -> Run:
    """Prepare, train, evaluate and save. Called again with the same job and folder, it resumes.

    `data` is `data.path` and `items` is `data.items`. They, and any path among `overrides`, may be a table in memory.
    """
    if out is None:
        raise SessionRankError("run needs out=, the folder for the run")
    started, logger, path = time.perf_counter(), Logger(quiet), storage.reach(out)
    given = {key: value for key, value in (("data.path", data), ("data.items", items)) if value is not None}
    checked = _with_tables(job, settings.dotted(overrides) | given, path)
    with claim(path, checked, check_job(checked)) as folder:
        is_finished = folder.metrics.exists()
        with logger.recording(folder.path, checked, get_task(checked.task).METRIC, is_finished):
            if not is_finished:
                shared = [folder.path / "run.json", *folder.inputs.first_files]
                on_ray = _on_ray(checked, logger, shared, logs=folder.path / "ray-logs")
                with nullcontext() if _is_small(checked, folder.inputs.files, folder.path) else on_ray:
                    from sessionrank import pipeline

                    metrics = pipeline.run(checked, folder, logger)
                timing = {"total_seconds": time.perf_counter() - started, "stages": logger.seconds}
                metrics["timing"] = metrics.get("timing", {}) | timing
                _publish(folder.path, {"task": checked.task} | metrics, checked)
            metrics = storage.read_json(folder.metrics)
            if not (folder.path / REPORT).exists():
                write_report(folder.path, metrics, checked.model_dump(mode="json"))
            logger.finish(metrics, folder.path / REPORT)
        return Run(storage.path_of(out), checked, metrics)


def evaluate(
    model: storage.PathLike,
    data: Table | storage.PathLike,
    out: storage.PathLike | None = None,
    overrides: settings.Overrides = (),
    *,
    quiet: bool = False,
) -> Metrics:
    """A saved model's metrics on new data, in the form of `metrics.json`, which is written under `out`.

    The data is read as the model's job read its own; `data` keys among the `overrides` change that.
    """
    started, logger, folder = time.perf_counter(), Logger(quiet), open_model_folder(model)
    results = None if out is None else storage.reach(out)
    if results and _holds_run(results):
        raise SessionRankError(f"{results} holds the result of a run; choose another --out")
    plugin_for(folder.manifest)
    with as_file(data) as file, _scratch(results) as scratch:
        if is_table(data):
            storage.copy_file(Path(file), file := scratch / "table.parquet")
        section = folder.manifest["data"] | {"path": str(storage.reach(file))}
        job = load_job({"task": folder.task, "data": section, "model": folder.manifest["model"]}, overrides)
        files = get_task(job.task)(job, scratch).input_files()["data.path"]
        on_ray = _on_ray(job, logger, [folder.path, files[0], results or scratch], may_join=bool(results))
        with nullcontext() if _is_small(job, files, folder.path) else on_ray:
            from sessionrank import pipeline

            test = pipeline.evaluate(job, folder, scratch, results or scratch, logger)
    metrics = {
        "task": job.task,
        "evaluated": {
            "model": str(folder.path),
            "version": folder.version,
            "data": None if is_table(data) else section["path"],
        },
        "served": folder.manifest["served"],
        "test": test,
        "timing": {"total_seconds": time.perf_counter() - started},
    }
    if results:
        _publish(results, metrics, job)
    return Metrics(metrics)


def check_job(job: Job) -> Inputs:
    """Refuse what can be refused without Ray."""
    if job.tune.is_on:
        SearchSpace.of(job)
    if job.tracking.mlflow and not find_spec("mlflow"):
        raise SessionRankError("tracking.mlflow needs the extra: pip install 'sessionrank[mlflow]'")
    task, versions = get_task(job.task)(job, Path()), {}
    if job.train.init_from:
        task.check_warm_start(earlier := open_model_folder(job.train.init_from))
        versions["train.init_from"] = earlier.version
    if plugin := plugin_of(job.model):
        versions["model.code"] = plugin.version
    inputs = Inputs(task.input_files, versions)
    if len({inputs.fingerprints[key] for key in job.data.paths}) < len(job.data.paths):
        raise SessionRankError(
            f"two of {', '.join(job.data.paths)} hold the same data, so the figures would mean nothing"
        )
    return inputs


def _with_tables(job: Any, overrides: dict[str, Any], folder: Path) -> Job:
    """Tables are kept in the run folder, so that its `job.yaml` can be run again."""
    if tables := {key: value for key, value in overrides.items() if is_table(value)}:
        check_owner(folder, inheriting_job(job, overrides | dict.fromkeys(tables, "table")), None)
    for key, table in tables.items():
        with as_file(table) as file:
            overrides = overrides | {key: str(kept(key, [Path(file)], folder) / Path(file).name)}
    return inheriting_job(job, overrides)


def _is_small(job: Job, files: Iterable[storage.PathLike], folder: Path) -> bool:
    """Whether the job is best done in this process, with no Ray. Any `RAY_ADDRESS`, even `local`, asks for one."""
    import torch

    paths, train = [storage.path_of(file) for file in files], job.train
    wants_gpu = train.device == "gpu" or (train.device == "auto" and torch.cuda.is_available())
    is_heavy = job.tune.is_on or train.workers not in ("auto", 1) or wants_gpu or hasattr(job.model, "encoder")
    if has_ray() or os.environ.get(ADDRESS) or is_heavy or any(map(storage.is_remote, [folder, *paths])):
        return False
    sizes = (path.stat().st_size * (1 if path.suffix.lower() in _PLAIN_TEXT else PACKING) for path in paths)
    return sum(sizes) < SMALL_BYTES


@contextmanager
def _on_ray(
    job: Job, logger: Logger, shared: list[storage.PathLike], logs: Path | None = None, may_join: bool = True
) -> Iterator[None]:
    """On a cluster, the job is sure of one CPU, and that its nodes see the `shared` paths."""
    with ray_session(logger, logs=logs, may_join=may_join):
        from sessionrank.runtime.resources import Capacity, Placement
        from sessionrank.runtime.waiting import watching_nodes
        from sessionrank.runtime.workers import require_shared

        (capacity := Capacity.of_cluster()).require(job.train)
        with watching_nodes(Placement(1, 1, gpu=False), job.train.wait_minutes, logger.say, ask=True):
            if not capacity.one_machine:
                require_shared(shared)
            yield


@contextmanager
def _scratch(results: Path | None) -> Iterator[Path]:
    """Under the results if there are any, where a cluster's nodes can reach it."""
    if not results:
        with tempfile.TemporaryDirectory(prefix="sessionrank-") as scratch:
            yield Path(scratch)
        return
    is_new, folder = not results.exists(), results / f".{uuid.uuid4().hex[:8]}{storage.PARTIAL}"
    try:
        if not storage.is_remote(folder):
            folder.mkdir(parents=True)
        yield folder
    finally:
        storage.remove(folder)
        if is_new and not storage.files_in(results):
            storage.remove(results)


def _holds_run(folder: Path) -> bool:
    metrics = folder / "metrics.json"
    return (folder / "run.json").exists() or (metrics.exists() and "evaluated" not in storage.read_json(metrics))


def _publish(folder: Path, metrics: dict[str, Any], job: Job) -> None:
    write_report(folder, metrics, job.model_dump(mode="json"))
    storage.write_json(folder / "metrics.json", metrics)
