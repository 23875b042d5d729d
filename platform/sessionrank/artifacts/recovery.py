"""Before a run resumes, its checkpoints are checked. A stage whose files are damaged starts again."""

from collections.abc import Callable
from pathlib import Path

from sessionrank import storage
from sessionrank.artifacts.tensors import verify_tensors
from sessionrank.errors import SessionRankError

_READERS: dict[str, Callable[[Path], object]] = {
    ".safetensors": verify_tensors,
    ".json": storage.read_json,
    ".arrow": storage.read_table,
}
_LATER = ("refresh", "whole")
"""The phases that follow every choice, in their order."""


def discard_damaged(checkpoints: Path, say: Callable[[str], None]) -> None:
    for file in storage.files_in(checkpoints):
        try:
            if file.suffix in _READERS and file.exists():
                _READERS[file.suffix](file)
        except SessionRankError:
            say(f"{file} is damaged, so its stage starts again.")
            for other in storage.files_in(file.parent):
                if _goes_with(file, other):
                    storage.remove(other)


def _goes_with(damaged: Path, other: Path) -> bool:
    """A phase's files are `NAME.*`. Once it has ended, the refresh, cached scores and all choices depend on it."""
    stage, theirs = damaged.name.partition(".")[0], other.name.partition(".")[0]
    if damaged.suffix == ".arrow":
        return other == damaged
    if other.parent != damaged.parent:
        return other.parent == damaged.parent / "scores" and not _is_choice(stage)
    if _is_choice(stage):
        return _is_choice(theirs)
    if stage in _LATER:
        return theirs in _LATER[_LATER.index(stage) :]
    return theirs in (stage, stage.removesuffix("-contrastive"), *_LATER) or _is_choice(theirs)


def _is_choice(stage: str) -> bool:
    return stage == "validation" or stage.endswith("elm")
