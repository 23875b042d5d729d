"""Weights and training state as safetensors files, each replaced in one move."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from sessionrank.errors import SessionRankError
from sessionrank.storage import fetched, publishing
from sessionrank_models.rerank.config import ElmConfig
from sessionrank_models.rerank.elm import Elm
from sessionrank_models.step import Stepper, learnt_state, load_learnt


@dataclass
class State:
    """All that the loop needs, beside weights and optimiser, to go on exactly where it was."""

    step: int = 0
    examples: int = 0
    seconds: float = 0.0
    epoch_loss: float = 0.0
    untrained_score: float | None = None
    best_epoch: int = 0
    best_score: float | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    curve: list[dict[str, float]] = field(default_factory=list)


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with publishing(path) as draft:
        draft.touch()
        usual = draft.stat().st_mode
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, draft, metadata)
        draft.chmod(usual)  # safetensors lets only the owner read, and a server often runs as another user


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with fetched(path) as local, safe_open(local, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except SafetensorError as error:
        raise SessionRankError(f"{path} is damaged: {error}") from None


def save_checkpoint(path: Path, stepper: Stepper, state: State) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in learnt_state(stepper.network).items()}
    for parameter, values in stepper.optimizer.state_dict()["state"].items():
        tensors |= {f"{parameter}/{name}": tensor for name, tensor in values.items()}
    save_tensors(path, tensors, {"state": json.dumps(asdict(state))})


def load_checkpoint(path: Path, stepper: Stepper) -> State:
    tensors, metadata = load_tensors(path)
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups[group][name] = tensor.to(stepper.device)
    load_learnt(stepper.network, groups.pop("network"))
    moments = {int(parameter): values for parameter, values in groups.items()}
    stepper.optimizer.load_state_dict(stepper.optimizer.state_dict() | {"state": moments})
    return State(**json.loads(metadata["state"]))


def save_elm(path: Path, elm: Elm) -> None:
    tensors = {name: tensor.clone() for name, tensor in elm.tensors().items()}
    save_tensors(path, tensors, {"config": elm.config.model_dump_json(include=set(ElmConfig.model_fields))})


def load_elm(path: Path) -> Elm:
    tensors, metadata = load_tensors(path)
    return Elm(ElmConfig.model_validate_json(metadata["config"]), **tensors)
