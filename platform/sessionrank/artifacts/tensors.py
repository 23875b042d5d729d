"""Weights and ELMs as safetensors files, each replaced in one move."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from sessionrank.errors import SessionRankError
from sessionrank.storage import fetched, publishing
from sessionrank_models.rerank.config import ElmConfig
from sessionrank_models.rerank.elm import Elm

_CHECKSUM = "checksum"


def save_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None, checked: bool = True
) -> None:
    """A `checked` file holds its own checksum. A model folder's manifest has those of its files."""
    plain, notes = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, dict(metadata or {})
    with publishing(path) as draft:
        draft.touch()
        usual = draft.stat().st_mode
        save_file(plain, draft, notes | {_CHECKSUM: _checksum(plain, notes)} if checked else notes)
        draft.chmod(usual)  # safetensors lets only the owner read, and a server often runs as another user


def verify_tensors(path: Path) -> None:
    """A file of format 1 may have no checksum, and can then only be checked for values that are not finite."""
    tensors, notes = load_tensors(path)
    expected = notes.pop(_CHECKSUM, None)
    if not (expected == _checksum(tensors, notes) if expected else is_finite(path)):
        raise SessionRankError(f"{path} is damaged")


def is_finite(path: Path) -> bool:
    return all(tensor.isfinite().all() for tensor in load_tensors(path)[0].values())


def _checksum(tensors: Mapping[str, Tensor], notes: Mapping[str, str]) -> str:
    total = zlib.crc32(json.dumps(notes, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy(), total)
    return str(total)


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with fetched(path) as local, safe_open(local, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except SafetensorError as error:
        raise SessionRankError(f"{path} is damaged: {error}") from None


def save_elm(path: Path, elm: Elm, checked: bool = True) -> None:
    tensors = {name: tensor.clone() for name, tensor in elm.tensors().items()}
    config = elm.config.model_dump(mode="json", include=set(ElmConfig.model_fields))
    # One entry, since safetensors writes several in an order that differs from run to run.
    save_tensors(path, tensors, {"config": json.dumps(config | {"features": elm.features})}, checked)


def load_elm(path: Path) -> Elm:
    tensors, metadata = load_tensors(path)
    config = json.loads(metadata["config"])
    features = tuple(config.pop("features", ()))
    return Elm(ElmConfig.model_validate(config), **tensors, features=features)
