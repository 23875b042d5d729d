"""The optimiser of every network."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from sessionrank_models.devices import on_cpu


class RowAdam(torch.optim.Optimizer):
    """Adam that, given a sparse gradient from `summed_by_row`, reads and writes only the rows in it."""

    def __init__(self, parameters: list[nn.Parameter], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        weights, gradients, means, squares, counts, write_back = [], [], [], [], [], []
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            state = self.state[parameter]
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
        adam(
            weights, gradients, means, squares, [], counts, fused=True, amsgrad=False, maximize=False,
            beta1=0.9, beta2=0.999, eps=1e-8, lr=group["lr"], weight_decay=group["weight_decay"],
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
