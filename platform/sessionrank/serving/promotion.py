"""`promote`: moving a running service to another model, through Ray and never through the ranking port."""

from dataclasses import dataclass
from typing import Any

from sessionrank.artifacts.model_folder import ModelFolder, open_model_folder
from sessionrank.errors import SessionRankError
from sessionrank.runtime.local import attached, local_contacts
from sessionrank.serving import served_models
from sessionrank.serving.options import DEPLOYMENT
from sessionrank.serving.served_models import Entry, Slot, Slots
from sessionrank.serving.state import State
from sessionrank.serving.vetting import objection

LOAD_SECONDS = 600


@dataclass(frozen=True)
class Promotion:
    word: str | None
    """`[NAME=]MODEL` or, for a rollback, `[NAME]`."""
    rollback: bool = False
    share: float = 1
    force: bool = False

    def __post_init__(self) -> None:
        if not (self.word or self.rollback):
            raise SessionRankError("name the model to promote, or give --rollback")
        if not 0 < self.share <= 1 or (self.rollback and self.share < 1):
            raise SessionRankError("--share is above 0 and at most 1, and does not go with --rollback")

    def wanted(self) -> tuple[str | None, ModelFolder | None]:
        if self.rollback:
            return self.word, None
        name, path = served_models.split_name(self.word or "")
        return name, open_model_folder(path)


def promote_here(promotion: Promotion, port: int | None) -> str:
    """For a service that this user started on this machine."""
    found = [contact for contact in local_contacts().values() if port in (None, contact["port"])]
    if len(found) != 1:
        ports = ", ".join(str(contact["port"]) for contact in found)
        raise SessionRankError(
            f"services run on the ports {ports}; pick one with --port"
            if found
            else "no service of yours runs on this machine; for one on a cluster, give --address"
        )
    with attached(found[0]):
        return promote(promotion)


def promote(promotion: Promotion) -> str:
    """On the Ray that this process is connected to. Every replica loads a model before any serves it."""
    from sessionrank.runtime import cluster_kv

    (name, folder), replicas = promotion.wanted(), replicas_handle()
    key, state = replicas.whereabouts.remote().result(timeout_s=60)
    slots = served_models.from_json(cluster_kv.get(key))
    name = name or _only(slots, folder)
    try:
        slot = _changed(name, old := slots.get(name), folder, promotion, state)
        for entry in slot.serving:
            if not old or entry.version not in [each.version for each in old.serving]:
                outcomes = replicas.broadcast("stage", entry).results(timeout_s=LOAD_SECONDS, return_exceptions=True)
                if cause := next(filter(None, outcomes), None):
                    raise SessionRankError(f"the model failed to load, so the service is as it was: {cause}")
        state.write(changed := served_models.from_json(cluster_kv.get(key)) | {name: slot})
        cluster_kv.put(key, served_models.to_json(changed))
        replicas.broadcast("follow").results(timeout_s=LOAD_SECONDS, return_exceptions=True)
    finally:
        state.remove_unused(served_models.from_json(cluster_kv.get(key)))
    return f"{name} serves {slot}"


def _changed(name: str, old: Slot | None, folder: ModelFolder | None, promotion: Promotion, state: State) -> Slot:
    if folder is None:
        if not (slot := old and old.rolled_back()):
            raise SessionRankError(f"{name} has no earlier model to go back to" if old else f"no model is named {name}")
        return slot
    if not old:
        if promotion.share < 1:
            raise SessionRankError(f"no model is named {name}, so there is none to share the sessions with")
        return Slot(current=Entry.of(folder, state.copies))
    if old.current.task != folder.task:
        raise SessionRankError(
            f"{name} is a {old.current.task} model, and this is a {folder.task} model; give it another name"
        )
    is_vetted = promotion.force or folder.version in [entry.version for entry in old.serving]
    if not is_vetted and (reason := objection(folder, open_model_folder(old.current.path))):
        raise SessionRankError(f"{folder.path} is not promoted: {reason}; --force promotes it all the same")
    return old.promoted(Entry.of(folder, state.copies), promotion.share)


def replicas_handle() -> Any:
    from ray import serve

    from sessionrank.runtime.ray_internals import blocking_handle

    names = [name for name, status in serve.status().applications.items() if DEPLOYMENT in status.deployments]
    if len(names) != 1:
        raise SessionRankError(f"this Ray runs {len(names)} sessionrank services, and promote needs exactly one")
    return blocking_handle(DEPLOYMENT, names[0])


def _only(slots: Slots, folder: ModelFolder | None) -> str:
    """The name that an unnamed promotion or rollback can only mean."""
    names = [n for n, slot in slots.items() if (slot.current.task == folder.task if folder else slot.rolled_back())]
    if len(names) > 1:
        raise SessionRankError(f"say which of {', '.join(names)}, as {'NAME=MODEL' if folder else '--rollback NAME'}")
    return names[0] if names else folder.manifest["model"]["name"] if folder else next(iter(slots))
