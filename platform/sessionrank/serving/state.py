"""Where a service keeps its promotions, so that they outlive it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sessionrank import storage
from sessionrank.artifacts.model_folder import ModelFolder, open_model_folder
from sessionrank.config.plugins import plugin_for
from sessionrank.errors import SessionRankError
from sessionrank.serving.served_models import Entry, Slot, Slots, from_json, to_json

PROMOTIONS = "promotions.json"


@dataclass(frozen=True)
class State:
    """A folder that belongs to the models that a service was started with. A start with others begins afresh."""

    folder: str
    keeps_copies: bool
    """Of promoted models. On a cluster, replicas read each where it lies."""

    @classmethod
    def of(cls, given: Mapping[str, ModelFolder], chosen: str | None, port: int | None = None) -> Self:
        """With a `port`, of a service on this machine."""
        name = storage.digest([port, {name: folder.version for name, folder in given.items()}])
        if chosen:
            root = storage.reach(chosen)
        elif port:
            root = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "sessionrank")
        else:
            root = next(iter(given.values())).path.parent / ".services"
        return cls(str(root / name), bool(port) and not storage.is_remote(root))

    @property
    def copies(self) -> Path | None:
        return Path(self.folder, "models") if self.keeps_copies else None

    def read(self, given: Mapping[str, ModelFolder], copies: Path | None = None) -> Slots:
        """What was last promoted, or else the `given` models, which are copied to `copies`."""
        entries = {name: Entry.of(folder, copies) for name, folder in given.items()}
        if not (file := storage.reach(self.folder) / PROMOTIONS).exists():
            return {name: Slot(current=entry) for name, entry in entries.items()}
        fresh = {entry.version: entry for entry in entries.values()}

        def found(entry: Entry) -> Entry:
            try:
                folder = None if entry.version in fresh else open_model_folder(entry.path)
            except SessionRankError as error:
                raise SessionRankError(f"a promoted model is lost: {error}. To start afresh, delete {file}") from None
            return entry.model_copy(update={"plugin": plugin_for(folder.manifest)}) if folder else fresh[entry.version]

        return {
            name: Slot(
                current=found(slot.current),
                earlier=tuple(fresh.get(entry.version, entry) for entry in slot.earlier),
                trial=slot.trial and found(slot.trial),
                share=slot.share,
            )
            for name, slot in from_json(_without_code(storage.read_json(file))).items()
        }

    def write(self, slots: Slots) -> None:
        try:
            storage.write_json(storage.reach(self.folder) / PROMOTIONS, _without_code(to_json(slots)))
        except OSError as error:
            raise SessionRankError(
                f"a promotion cannot be kept in {self.folder} ({error.strerror or error}); serve with another --state"
            ) from None

    def remove_unused(self, slots: Slots) -> None:
        used = {entry.version for slot in slots.values() for entry in (*slot.serving, *slot.earlier)}
        for copy in self.copies.glob("[!.]*") if self.copies else ():
            if copy.name not in used:
                storage.remove(copy)


def _without_code(slots: dict[str, Any]) -> dict[str, Any]:
    """Like a model folder, the state names nothing to run. Plug-ins come from the command that starts the service."""

    def bare(entry: dict[str, Any] | None) -> dict[str, Any] | None:
        return entry and entry | {"plugin": None}

    return {
        name: slot | {key: bare(slot[key]) for key in ("current", "trial")} | {"earlier": [*map(bare, slot["earlier"])]}
        for name, slot in slots.items()
    }
