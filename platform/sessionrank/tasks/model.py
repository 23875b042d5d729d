"""A loaded model. Python calls, `predict` and HTTP all go through its `parse` and `answer`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, NotRequired, TypedDict

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, StrictStr, ValidationError

from sessionrank import storage
from sessionrank.artifacts.model_folder import ModelFolder, open_model_folder
from sessionrank.data.tables.messages import first_line, show
from sessionrank.errors import SessionRankError, first_fault
from sessionrank.tasks import model_type

DEFAULT_K = 20
MAX_K = 1000
MAX_LIST = 10_000
MAX_ID_CHARACTERS = 2048


def plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _id(value: Any) -> Any:
    return value if type(value) is str else str(given) if type(given := plain(value)) is int else given


Id = Annotated[
    str,
    Field(strict=True, max_length=MAX_ID_CHARACTERS),
    BeforeValidator(_id),
]
"""Ids are text. A whole number stands for its digits."""
K = Annotated[int, Field(strict=True, ge=1, le=MAX_K), BeforeValidator(plain)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: (
        Annotated[StrictStr, Field(max_length=MAX_ID_CHARACTERS)] | Annotated[StrictInt, BeforeValidator(plain)] | None
    ) = None
    """Echoed in the reply."""
    model: str | None = None
    """Picks one of several served models."""
    session: Id | None = None
    """Decides which version answers during a trial promotion, and stands in the log of what was served."""
    k: K | None = None
    """How many items to return."""

    def as_logged(self, now: datetime) -> dict[str, Any]:
        """What the log of what was served keeps of it."""
        return {}


class Reply(TypedDict):
    id: NotRequired[str | int]
    items: list[str]
    scores: list[float]
    model: str
    version: str
    unknown: NotRequired[list[str]]
    unknown_events: NotRequired[list[str]]
    fallback: NotRequired[bool]
    suggestions: NotRequired[list[str]]


class Model[R: Request](ABC):
    request_type: type[R]
    other_routes: tuple[tuple[str, type[R]], ...] = ()
    """Further kinds of request, by their names in HTTP."""

    def __init__(self, folder: ModelFolder, device: str = "cpu") -> None:
        self.folder = folder
        self.name: str = folder.manifest["model"]["name"]
        self.served: str = folder.manifest["served"]
        self.version = folder.version

    def parse(self, request: dict[str, Any] | bytes) -> R:
        """Check a request, given as JSON or as plain values. `answer` accepts whatever this returns."""
        parsed = validated(self.request_type, request)
        self.check(parsed)
        return parsed

    def check(self, request: R) -> None:  # noqa: B027  (most models take any well-formed request)
        """Refuse a well-formed request that does not fit this model."""

    @abstractmethod
    def answer(self, requests: Sequence[R]) -> list[Reply]:
        """One reply for each request. No reply depends on the other requests."""

    @abstractmethod
    def warm_up(self) -> None:
        """Pay now for what the first request would otherwise wait for."""

    def _reply(self, request: Request, items: list[str], scores: list[float]) -> Reply:
        reply: Reply = {"items": items, "scores": scores, "model": self.name, "version": self.version}
        if request.id is not None:
            reply["id"] = request.id
        return reply


def validated[R: Request](request_type: type[R], request: dict[str, Any] | bytes | bytearray) -> R:
    try:
        if isinstance(request, dict):
            return request_type.model_validate(request)
        return request_type.model_validate_json(request)
    except ValidationError as error:
        raise SessionRankError(first_fault(error)) from None


def load(model: storage.PathLike, device: str = "cpu") -> Any:
    """Open a model folder, or the run that holds one. It needs neither Ray nor the training data.

    `device` is where its network runs. The ELM always runs on the CPU.
    """
    folder = open_model_folder(model)
    if device != "cpu":
        _require_device(device)
    return model_type(folder.task)(folder, device)


def _require_device(device: str) -> None:
    import torch

    try:
        torch.empty(0, device=device)
    except Exception as error:  # a wrong name, a missing driver and a build without CUDA each raise their own
        raise SessionRankError(f"torch cannot use the device {show(device)}: {first_line(error)}") from None
