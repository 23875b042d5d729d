"""A run folder belongs to one job on one input, and to one process at a time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from sessionrank import storage
from sessionrank.errors import SessionRankError
from sessionrank.job.schema import Job
from sessionrank.job.settings import PATH_KEYS, flattened

FORMAT_VERSION = 1
_FREE_KEYS = (*PATH_KEYS, "train.workers", "train.checkpoint_seconds")
"""These may change between attempts. Inputs are known by their content, wherever they lie."""
_LOCK = ".lock"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    inputs: Mapping[str, str]
    """The fingerprint of each input, by its job key."""

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def prepared(self) -> Path:
        return self.path / "prepared"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"


@contextmanager
def claim(path: Path, job: Job, inputs: Mapping[str, str]) -> Iterator[RunFolder]:
    """Open a new folder, or the one that this job left. Any other is refused and stays as it is."""
    folder, identity = RunFolder(path, inputs), path / "run.json"
    _check_owner(folder, job)
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / _LOCK).acquire(blocking=False)
    except Timeout:
        raise SessionRankError(f"{path} is in use by another sessionrank run") from None
    with lock:
        _check_owner(folder, job)
        for draft in list(path.rglob(f".*{storage.PARTIAL}")):
            storage.remove(draft)
        if not identity.exists():
            storage.write_json(identity, {"format_version": FORMAT_VERSION, "inputs": inputs, "job": _recipe(job)})
        if not folder.metrics.exists():
            with storage.publishing(path / "job.yaml") as draft:
                draft.write_text(yaml.safe_dump(job.model_dump(mode="json"), sort_keys=False, allow_unicode=True))
        try:
            yield folder
        except SessionRankError:
            # A job that was refused before it trained leaves the folder free for the corrected one.
            if not folder.model.exists() and not any(folder.checkpoints.rglob("*.safetensors")):
                for own in [path] if is_new else [folder.prepared, folder.checkpoints, path / "job.yaml", identity]:
                    storage.remove(own)
            raise


def _recipe(job: Job) -> dict[str, Any]:
    return {key: value for key, value in flattened(job.model_dump(mode="json")) if key not in _FREE_KEYS}


def _check_owner(folder: RunFolder, job: Job) -> None:
    path, advice = folder.path, "choose another --out"
    if not (path / "run.json").exists():
        if path.is_file() or any(not file.name.startswith(".") for file in path.glob("*")):
            raise SessionRankError(f"{path} exists and is not a run folder; {advice}")
        return
    held = storage.read_json(path / "run.json")
    if not isinstance(held, dict) or held.get("format_version") != FORMAT_VERSION:
        raise SessionRankError(f"{path} was not written by this version of sessionrank; {advice}")
    for key, value in _recipe(job).items():
        if held["job"].get(key, value) != value:
            raise SessionRankError(
                f"{path} holds another job ({key} is {held['job'][key]} there, not {value}); {advice}"
            )
    for key in {*held["inputs"], *folder.inputs}:
        if held["inputs"].get(key) != folder.inputs.get(key):
            raise SessionRankError(f"{path} holds this job on other input: {key} has changed; {advice}")
