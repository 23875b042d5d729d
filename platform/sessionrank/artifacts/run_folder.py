"""A run folder belongs to one job on one input, and to one process at a time."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sessionrank import storage
from sessionrank.artifacts.inputs import Inputs
from sessionrank.artifacts.model_folder import is_written
from sessionrank.config.job import Job
from sessionrank.config.sections import TrainConfig
from sessionrank.config.settings import PATH_KEYS, flattened, merged, nested
from sessionrank.errors import SessionRankError, TransientError
from sessionrank_models.config import Config

FORMAT_VERSION = 1
_FREE_KEYS = (
    *PATH_KEYS,
    *(f"train.{key}" for key in TrainConfig.OPERATIONAL),
    "tune.concurrent",
    "tune.trials_per_gpu",
    "tracking.mlflow",
    "tracking.experiment",
)
"""These may change between attempts. Inputs are known by their content, wherever they lie."""
_LOCK = ".lock"
_OWN = (
    *("run.json", "job.yaml", "best.yaml", "metrics.json", "report.html", "mlflow.json", _LOCK, ".inputs"),
    *(
        "test_ranks.arrow",
        "test_values.arrow",
        "model",
        "tested",
        "checkpoints",
        "prepared",
        "trials",
        "trec",
        "tensorboard",
    ),
)


@dataclass(frozen=True)
class RunFolder:
    path: Path
    inputs: Inputs
    identity: Mapping[str, Any]
    """The content of `run.json`."""

    def prepared_for(self, data: Config, kind: str, layout: int, settings: Mapping[str, Any]) -> Path:
        """Where the job's prepared data lies. Keys that are newer than this run folder do not change the name."""
        known: dict[str, Any] = {}
        for key, value in flattened(settings):
            if f"data.{key}" in self.identity["job"]:
                known = merged(known, nested(key, value))
        inputs = {key: value for key, value in self.identity["inputs"].items() if not key.startswith("model.")}
        root = storage.reach(cache) if (cache := getattr(data, "cache", None)) else self.prepared
        return root / f"{kind}-{storage.digest([layout, known, inputs])}"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def tested(self) -> Path:
        """The model of the test figures, if the one to serve has gone on to learn the test part."""
        return self.path / "tested"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def prepared(self) -> Path:
        return self.path / "prepared"

    @property
    def trials(self) -> Path:
        """The record of each trial."""
        return self.path / "trials"

    def trial(self, number: int) -> Path:
        return self.checkpoints / f"trial-{number:04}"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"


@contextmanager
def claim(path: Path, job: Job, inputs: Inputs) -> Iterator[RunFolder]:
    """Open a new folder, or the one that this job left. Any other is refused and stays as it is."""
    check_owner(path, job, inputs)
    is_new = not path.exists()
    with _locked(path) as held:
        check_owner(held, job, inputs)
        if not (identity := held / "run.json").exists():
            storage.write_json(
                identity, {"format_version": FORMAT_VERSION, "inputs": inputs.fingerprints, "job": _recipe(job)}
            )
        folder = RunFolder(held, inputs, storage.read_json(identity))
        if not folder.metrics.exists():
            write_job(held / "job.yaml", job)
        try:
            yield folder
        except SessionRankError as error:
            # A job that was refused before it trained leaves the folder free for the corrected one.
            if not (isinstance(error, TransientError) or _holds_work(folder)):
                own = [
                    folder.checkpoints,
                    folder.trials,
                    *(held / name for name in ("tensorboard", "job.yaml", "mlflow.json")),
                ]
                if not any(
                    file.suffix == ".arrow" for file in storage.files_in(folder.prepared)
                ):  # else it may use that
                    own = [held] if is_new and not storage.is_remote(held) else [*own, folder.prepared]
                for part in [*own, identity]:
                    storage.remove(part)
            raise


def write_job(path: Path, job: Job) -> None:
    with storage.publishing(path) as draft:
        draft.write_text(job.to_yaml(), "utf-8")


@contextmanager
def _locked(path: Path) -> Iterator[Path]:
    with ExitStack() as stack:
        try:
            if storage.is_remote(path):
                from sessionrank.storage.lease import leasing

                path = stack.enter_context(leasing(path / _LOCK))
            else:
                path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(path / _LOCK).acquire(blocking=False))
                for draft in list(path.rglob(f".*{storage.PARTIAL}")):
                    storage.remove(draft)
        except (Timeout, BlockingIOError):
            raise SessionRankError(f"{path} is in use by another sessionrank run") from None
        yield path


def _holds_work(folder: RunFolder) -> bool:
    records = (storage.read_json(file) for file in storage.files_in(folder.trials) if file.suffix == ".json")
    return (
        folder.model.exists()
        or any(file.suffix == ".safetensors" for file in storage.files_in(folder.checkpoints))
        or any(record["status"] in ("completed", "stopped") for record in records)
    )


def _recipe(job: Job) -> dict[str, Any]:
    sections = job.model_dump(mode="json")
    sections["tune"]["space"] = json.dumps(sections["tune"]["space"], sort_keys=True)
    return {key: value for key, value in flattened(sections) if key not in _FREE_KEYS}


def check_owner(path: Path, job: Job, inputs: Inputs | None) -> None:
    """Refuse a folder that holds anything but this job and, if they are given, these inputs."""
    advice = "choose another --out"
    if not (path / "run.json").exists():
        if path.is_file() or (
            path.exists() and any(not re.match(r"\.|prepared$", file.name) for file in path.iterdir())
        ):
            raise SessionRankError(f"{path} exists and is not a run folder; {advice}")
        return
    held = storage.read_json(path / "run.json")
    if not isinstance(held, dict) or held.get("format_version") != FORMAT_VERSION:
        raise SessionRankError(f"{path} was not written by this version of sessionrank; {advice}")
    sections = {name: type(section).model_construct() for name, section in job if isinstance(section, Config)}
    recipe = _recipe(job.model_copy(update=sections)) | held["job"]  # a key that is newer than the run had its default
    for key, value in _recipe(job).items():
        if recipe.get(key) != value:
            raise SessionRankError(
                f"{path} holds another job ({key} is {recipe.get(key)} there, not {value}); {advice}"
            )
    for key in {*held["inputs"], *inputs.fingerprints} if inputs else ():
        if inputs and not inputs.matches(key, held["inputs"].get(key)):
            raise SessionRankError(f"{path} holds this job on other input: {key} has changed; {advice}")


def require_free(path: Path) -> None:
    """Refuse to write a result over a file of a model or of a run."""
    real = path if storage.is_remote(path) else path.resolve()
    for folder in list(real.parents)[:3]:
        inner = real.parts[len(folder.parts)]
        if (is_written(folder) and real.exists()) or (inner in _OWN and (folder / "run.json").exists()):
            raise SessionRankError(f"{path} belongs to the model or run in {folder}; choose another --out")
