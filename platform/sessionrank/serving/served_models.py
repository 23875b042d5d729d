"""Which models a service serves, under which names, and which it served before."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from sessionrank import storage
from sessionrank.artifacts.model_folder import ModelFolder, open_model_folder
from sessionrank.config.plugins import Plugin, plugin_for
from sessionrank.errors import SessionRankError
from sessionrank_models.config import Config

MAX_HISTORY = 10
"""So many rollbacks in a row are possible."""


class Entry(Config):
    path: str
    version: str
    task: str
    plugin: Plugin | None = None

    @classmethod
    def of(cls, folder: ModelFolder, copies: Path | None = None) -> Self:
        """With `copies`, the service keeps its own, so that a replica can start whatever becomes of the folder."""
        path = copies / folder.version if copies else folder.path
        if copies and not path.exists():
            with storage.publishing(path, keep_existing=True) as draft:
                storage.copy(folder.path, draft)
        return cls(path=str(path), version=folder.version, task=folder.task, plugin=plugin_for(folder.manifest))


class Slot(Config):
    """All that stands behind one name."""

    current: Entry
    earlier: tuple[Entry, ...] = ()
    """Oldest first."""
    trial: Entry | None = None
    share: float = 0

    @property
    def serving(self) -> tuple[Entry, ...]:
        return (self.current, self.trial) if self.trial else (self.current,)

    def promoted(self, entry: Entry, share: float = 1) -> "Slot":
        if entry.version == self.current.version:
            return Slot(current=self.current, earlier=self.earlier)
        if share < 1:
            return Slot(current=self.current, earlier=self.earlier, trial=entry, share=share)
        return Slot(current=entry, earlier=(*self.earlier, self.current)[-MAX_HISTORY:])

    def rolled_back(self) -> "Slot | None":
        """Without its trial or, if it has none, as it was before its last promotion."""
        if self.trial:
            return Slot(current=self.current, earlier=self.earlier)
        return Slot(current=self.earlier[-1], earlier=self.earlier[:-1]) if self.earlier else None

    def version_for(self, session: str | None) -> str:
        """A session stays with the trial as its share grows. Another trial draws other sessions."""
        if self.trial and session is not None:
            digest = hashlib.blake2b(f"{self.trial.version}/{session}".encode(errors="replace"), digest_size=8).digest()
            if int.from_bytes(digest) < self.share * 2**64:
                return self.trial.version
        return self.current.version

    def __str__(self) -> str:
        trial = f", and {self.trial.version} to {100 * self.share:g}% of the sessions" if self.trial else ""
        return f"version {self.current.version}{trial}"


Slots = dict[str, Slot]


def split_name(word: str) -> tuple[str | None, str]:
    """`[NAME=]MODEL`."""
    named = re.fullmatch(r"([\w.-]+)=(.+)", word)
    return (named[1], named[2]) if named else (None, word)


def named_folders(words: Sequence[str]) -> dict[str, ModelFolder]:
    folders: dict[str, ModelFolder] = {}
    for given, path in map(split_name, words):
        plugin_for((folder := open_model_folder(path)).manifest)
        if (name := given or folder.manifest["model"]["name"]) in folders:
            raise SessionRankError(f"two models are named {name}; give each its own as NAME=MODEL")
        folders[name] = folder
    return folders


def to_json(slots: Mapping[str, Slot]) -> dict[str, Any]:
    return {name: slot.model_dump(mode="json") for name, slot in slots.items()}


def from_json(slots: Mapping[str, Any]) -> Slots:
    return {name: Slot.model_validate(slot) for name, slot in slots.items()}
