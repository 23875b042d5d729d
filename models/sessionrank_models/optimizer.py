"""The optimiser of every network."""

from typing import cast

import torch
from torch import Tensor, nn

from sessionrank_models.devices import on_cpu


class RowAdam:
    """Adam that, given a sparse gradient from `summed_by_row`, reads and writes only the rows in it.

    It calls torch's kernel itself, because `torch.optim` takes seconds to import the compiler.
    """

    def __init__(self, parameters: list[nn.Parameter], weight_decay: float) -> None:
        self._parameters, self._weight_decay = parameters, weight_decay
        self.state: dict[int, dict[str, Tensor]] = {}
        """By the number of each parameter that has had a gradient."""

    @torch.no_grad()
    def step(self, learning_rate: float | Tensor) -> None:
        weights, gradients, means, squares, counts, write_back = [], [], [], [], [], []
        for number, parameter in enumerate(self._parameters):
            if parameter.grad is None:
                continue
            state = self.state.setdefault(number, {})
            if not state:
                state["step"] = torch.zeros((), device=parameter.device)
                state["mean"], state["square"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
            tensors, gradient = [parameter, state["mean"], state["square"]], parameter.grad
            if gradient.is_sparse:
                rows, gradient = gradient._indices()[0], gradient._values()
                touched = [tensor.index_select(0, rows) for tensor in tensors]
                write_back += [(whole, rows, part) for whole, part in zip(tensors, touched, strict=True)]
                tensors = touched
            weights.append(tensors[0])
            means.append(tensors[1])
            squares.append(tensors[2])
            gradients.append(gradient)
            counts.append(state["step"])
        torch._foreach_add_(counts, 1)
        torch._fused_adam_(
            weights, gradients, means, squares, [], counts, lr=cast(float, learning_rate), beta1=0.9, beta2=0.999,
            weight_decay=self._weight_decay, eps=1e-8, amsgrad=False, maximize=False,
        )  # fmt: skip
        for whole, rows, part in write_back:
            whole.index_copy_(0, rows, part)


def summed_by_row(rows: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """A table's gradient, in which a row stands once or, on a GPU, has its whole sum wherever it stands."""
    if not on_cpu(rows):
        first = torch.searchsorted(rows.sort().values, rows)
        return rows, torch.zeros_like(values).index_add_(0, first, values).index_select(0, first)
    if (rows[1:] > rows[:-1]).all():
        return rows, values
    rows, place = rows.unique(return_inverse=True)
    return rows, values.new_zeros(len(rows), values.shape[1]).index_add_(0, place, values)
