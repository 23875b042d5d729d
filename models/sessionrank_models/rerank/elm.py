"""The extreme learning machine that re-ranks a list. Equation numbers are those of the ELM re-ranker paper.

Shapes: R rows, F features, N hidden nodes, M embedding dimensions, D columns of the design matrix.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sessionrank_models.arrays import Array
from sessionrank_models.rerank.config import ElmConfig
from sessionrank_models.rerank.lists import Lists

PIECE_ROWS = 4096
"""The design matrix is made for about this many rows at a time, so that it stays in the processor's cache."""
_MOST_DEVIATIONS = 6.0
_LARGEST = float(np.finfo(np.float32).max)


def squashed(features: Array) -> Tensor:
    """A signed logarithm, so that no huge value swamps its column. Missing values stay NaN."""
    values = torch.tensor(features).clamp_(-_LARGEST, _LARGEST)
    return values.abs().log1p_().copysign_(values)


def list_sums(rows: Tensor, lists: Lists, weights: Array) -> Tensor:
    """[R, any] -> [lists, any]: each list's rows, weighted and added."""
    scale = torch.tensor(weights, dtype=rows.dtype)
    if len(lists) == 1:  # as for one request
        return scale[None] @ rows
    starts = torch.tensor(lists.offsets[:-1])
    return F.embedding_bag(torch.arange(len(rows)), rows, starts, mode="sum", per_sample_weights=scale)


@dataclass(frozen=True)
class Elm:
    """Fitting fills the fields from the top down. A part that is switched off has an empty tensor."""

    config: ElmConfig
    mean: Tensor  # [F]
    precision: Tensor  # [F] one over the deviation, or 0 for a constant feature
    hidden_weights: Tensor  # [F, N]
    hidden_bias: Tensor  # [N]
    beta: Tensor  # [N, M]
    context_weights: Tensor  # [M, M]
    context_bias: Tensor  # [M]
    output: Tensor  # [D]
    value_output: Tensor  # [D + 1] uncentred weights and an intercept, where ratings are predicted
    features: tuple[str, ...] = ()
    """The names of its F features, where the task has names for them."""

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def standardised(self, lists: Lists) -> Lists:
        """A missing value becomes the mean."""
        values = squashed(lists.features).sub_(self.mean).mul_(self.precision).nan_to_num_(0.0)
        return replace(lists, features=values.clamp_(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).numpy())

    def hidden(self, x: Tensor) -> Tensor:
        sums = torch.addmm(self.hidden_bias, x, self.hidden_weights)
        return sums.relu_() if self.config.activation == "relu" else sums.sigmoid_()

    def design(self, lists: Lists) -> Tensor:
        """Standardised lists -> [R, D]: H, x and o ⊙ tanh(Ws + b), in which the score is linear (eq. 14)."""
        x = torch.tensor(lists.features)
        columns = [self.hidden(x), x]
        if self.context_bias.numel():
            o = columns[0] @ self.beta if self.beta.numel() else x  # eq. 13
            discounts = 1 / (1 + lists.places)
            summary = list_sums(o, lists, discounts / lists.spread(lists.total(discounts)))
            gates = torch.addmm(self.context_bias, summary, self.context_weights).tanh_()
            columns.append(o * torch.from_numpy(lists.spread(gates.numpy())))
        return torch.cat(columns, 1)

    def scores(self, lists: Lists) -> Array:
        """[R]. Only their order within a list means anything."""
        return self._apply(lists, self.output)

    def values(self, lists: Lists) -> Array:
        """[R] predicted labels."""
        return cast(Array, self._apply(lists, self.value_output[:-1]) + self.value_output[-1].item())

    def _apply(self, lists: Lists, weights: Tensor) -> Array:
        with torch.inference_mode():
            parts = [(self.design(self.standardised(piece)) @ weights).numpy() for piece in lists.pieces(PIECE_ROWS)]
        return np.concatenate([np.empty(0, np.float32), *parts]).astype(np.float64)
