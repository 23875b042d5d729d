"""The model folder: a manifest, and the files that it lists with their checksums."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sessionrank import storage
from sessionrank.errors import SessionRankError

FORMAT_VERSION = 2
"""Format 2 may have an item table and marks, and its ELM names its features."""
MANIFEST = "model.json"
WEIGHTS = "weights.safetensors"
ELM = "elm.safetensors"
ITEMS = "items.arrow"
SEEN = "seen.arrow"
"""Digests of the lists or sessions that the model was fitted and chosen on."""


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    manifest: dict[str, Any]

    @property
    def task(self) -> str:
        return str(self.manifest["task"])

    @property
    def version(self) -> str:
        """A digest of everything in the folder."""
        return str(self.manifest["version"])


@contextmanager
def writing_model_folder(path: Path, manifest: Mapping[str, Any]) -> Iterator[Path]:
    """A folder to put the model's files in. It appears at `path` with its manifest, whole."""
    with storage.publishing(path, last=MANIFEST) as draft:
        draft.mkdir()
        yield draft
        names = sorted(file.relative_to(draft).as_posix() for file in draft.rglob("*") if file.is_file())
        files = {name: storage.checksum(draft / name) for name in names}
        content = {"format_version": FORMAT_VERSION, **manifest, "files": files}
        storage.write_json(draft / MANIFEST, content | {"version": storage.digest(content)})


@contextmanager
def writing_revision(
    model: ModelFolder, path: Path, changes: Mapping[str, Any], without: Collection[str]
) -> Iterator[Path]:
    """Likewise, for a copy of a model `without` some files, and with `changes` to its manifest."""
    kept = {key: value for key, value in model.manifest.items() if key not in ("format_version", "files", "version")}
    with writing_model_folder(path, {**kept, **changes, "updated_from": model.version}) as draft:
        for name in model.manifest["files"].keys() - without:
            storage.copy_file(model.path / name, draft / name)
        yield draft


def is_written(path: Path) -> bool:
    return (path / MANIFEST).exists()


def _has_model(run: Path) -> bool:
    """On S3, files without a manifest are a model that is still going up."""
    return is_written(run / "model") if storage.is_remote(run) else (run / "model").is_dir()


def open_model_folder(model: storage.PathLike) -> ModelFolder:
    """Check a model folder, or the one in a run folder, against its checksums."""
    given = storage.reach(model)
    path = given if (given / MANIFEST).is_file() or not _has_model(given) else given / "model"
    if not (path / MANIFEST).is_file():
        if (given / "run.json").exists() and path == given:
            raise SessionRankError(f"{given} is a run that has no model yet; run its job again to finish it")
        raise SessionRankError(
            f"{path} is not a model: " + (f"it has no {MANIFEST}" if path.is_dir() else "no such folder")
        )
    manifest = storage.read_json(path / MANIFEST)
    written_as = manifest.get("format_version") if isinstance(manifest, dict) else None
    if isinstance(written_as, int) and written_as > FORMAT_VERSION:
        raise SessionRankError(
            f"{path} has format version {written_as}, and this sessionrank reads up to {FORMAT_VERSION}; upgrade it"
        )
    if not written_as or manifest.get("version") != storage.digest(
        {k: v for k, v in manifest.items() if k != "version"}
    ):
        raise SessionRankError(f"{path} is damaged: {MANIFEST} has changed since it was written")
    for name, expected in manifest["files"].items():
        if not (path / name).is_file():
            raise SessionRankError(f"{path} is damaged: {name} is missing")
        if storage.checksum(path / name) != expected:
            raise SessionRankError(f"{path} is damaged: {name} has changed since it was written")
    return ModelFolder(path, manifest)
