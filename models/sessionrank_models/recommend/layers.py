"""Small layers that several next-item networks use."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sessionrank_models.devices import on_cpu, pad_rows
from sessionrank_models.recommend import sparse
from sessionrank_models.recommend.batch import Batch
from sessionrank_models.recommend.prefixes import MAX_CLICKS
from sessionrank_models.recommend.sparse import Links
from sessionrank_models.step import Step


class Derived(nn.Module):
    """A module with a tensor that follows from its weights alone. Outside training it is computed once."""

    _kept: Tensor | None = None

    def derived(self, compute: Callable[[], Tensor]) -> Tensor:
        if self.training or torch.is_grad_enabled():
            return compute()
        if self._kept is None:
            self._kept = compute()
        return self._kept

    def train(self, mode: bool = True) -> Self:
        self._kept = None
        return super().train(mode)


def tanh(x: Tensor) -> Tensor:
    """On many rows, several times faster than `torch.tanh` on a CPU."""
    return 2 * torch.sigmoid(2 * x) - 1 if x.numel() > 4096 and on_cpu(x) else x.tanh()


def mean(links: Links, rows: Tensor) -> Tensor:
    """[rows, d] -> [B, d]."""
    return sparse.spread(links, links.even_weights, rows[:, None])[:, 0]


def gru_states(cell: nn.GRUCell, batch: Batch, inputs: Tensor) -> Tensor:
    """[R, d] -> the state after each input. On a CPU, `nn.GRU` would copy all steps' gradients at every step."""
    if not on_cpu(inputs):
        return _gru_on_a_grid(cell, batch, inputs)
    size, padded = cell.hidden_size, pad_rows(inputs)
    runs = [*batch.batch_sizes, len(padded) - len(inputs)]
    states: list[Tensor] = []
    for step in F.linear(padded, cell.weight_ih, cell.bias_ih).split(runs)[:-1]:
        state = states[-1][: len(step)] if states else inputs.new_zeros(1, size)
        gates, proposal = step.split([2 * size, size], 1)
        carried = F.linear(pad_rows(state), cell.weight_hh, cell.bias_hh)[: len(state)]
        carried_gates, carried_proposal = carried.split([2 * size, size], 1)
        reset, keep = (gates + carried_gates).sigmoid().chunk(2, 1)
        proposal = tanh(torch.addcmul(proposal, reset, carried_proposal).float())
        states.append(torch.lerp(proposal, state, keep.float()))
    return torch.cat(states)


def _gru_on_a_grid(cell: nn.GRUCell, batch: Batch, inputs: Tensor) -> Tensor:
    """One call to cuDNN, which wants the weights side by side."""
    (grid,), places = batch.grids(MAX_CLICKS + 1)
    weights: list[Tensor] = list(cell.parameters())
    joined = torch.cat([weight.flatten() for weight in weights]).split([weight.numel() for weight in weights])
    weights = [flat.view_as(weight) for flat, weight in zip(joined, weights, strict=True)]
    rows, start = inputs.index_select(0, grid.flatten()), inputs.new_zeros(1, len(grid), cell.hidden_size)
    with torch.autocast(inputs.device.type, enabled=False):
        states, _ = torch.gru(rows.view(*grid.shape, -1), start, weights, True, 1, 0.0, cell.training, False, True)
    return states.flatten(0, 1).index_select(0, places)


class AdditiveAttention(nn.Module):
    """Σᵢ v·σ(W₁xᵢ + W₂c + b) xᵢ over a prefix's clicks x, given a context c. The weights are not normalised."""

    def __init__(self, dimension: int, context: int) -> None:
        super().__init__()
        self.of_click = nn.Linear(dimension, dimension, bias=False)
        self.of_context = nn.Linear(context, dimension)
        self.v = nn.Linear(dimension, 1, bias=False)

    def forward(self, batch: Batch, clicks: Tensor, context: Tensor, values: Tensor | None = None) -> Tensor:
        """[T, d], [B, context] -> [B, d]. The weights may be applied to other `values` than the clicks."""
        around = self.of_context(context).float().index_select(0, pad_rows(batch.clicks.target))
        weights = self.v((self.of_click(pad_rows(clicks)) + around).sigmoid())[: len(clicks)]
        return sparse.spread(batch.clicks, weights, (clicks if values is None else values)[:, None])[:, 0]


def contrastive_loss(within: Tensor, between: Tensor, step: Step) -> Tensor:
    """A session's two views should agree more than one does with a row- and column-shuffled other session."""
    within, between = within[: step.rows], between[: step.rows]
    rows, columns = step.uniform(step.size).argsort()[step.share], step.uniform(within.shape[1]).argsort()
    shuffled = step.gather(within).index_select(0, rows).index_select(1, columns)
    return (F.softplus(-(within * between).sum(-1)) + F.softplus((shuffled * between).sum(-1))).sum()
