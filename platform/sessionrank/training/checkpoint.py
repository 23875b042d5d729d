"""The state of training, as one safetensors file."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from sessionrank.artifacts.tensors import load_tensors, save_tensors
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


def checkpoint_writer(path: Path, stepper: Stepper, state: State) -> Callable[[], None]:
    """It holds a copy, so training can go on while it writes."""
    tensors = {f"network/{name}": tensor for name, tensor in learnt_state(stepper.network).items()}
    for parameter, values in stepper.optimizer.state.items():
        tensors |= {f"{parameter}/{name}": tensor for name, tensor in values.items()}
    copies = {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
    return partial(save_tensors, path, copies, {"state": json.dumps(asdict(state))})


def load_checkpoint(path: Path, stepper: Stepper) -> State:
    tensors, metadata = load_tensors(path)
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups[group][name] = tensor.to(stepper.device)
    load_learnt(stepper.network, groups.pop("network"))
    stepper.optimizer.state = {int(parameter): values for parameter, values in groups.items()}
    return State(**json.loads(metadata["state"]))
