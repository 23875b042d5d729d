"""Linear layers in 8-bit whole numbers, which a CPU multiplies two to four times as fast as floats."""

import numpy as np
import torch
from torch import Tensor, nn

from sessionrank_models.arrays import Array, kernel

_WEIGHT_STEPS = 63
"""Seven bits. With eight, processors without VNNI would overflow as they add pairs of products."""
_ROW_MULTIPLE = 16
"""oneDNN compiles a kernel for each number of rows, so that number is rounded up."""


class QuantizedLinear:
    """Each row of the input has its own scale, so its result does not depend on the other rows."""

    def __init__(self, layer: nn.Linear) -> None:
        weight, self._bias = layer.weight.detach(), layer.bias.detach().numpy()
        self._scales = weight.abs().amax(1).clamp_min(1e-12) / _WEIGHT_STEPS
        self._weight = torch.ops.onednn.qlinear_prepack((weight / self._scales[:, None]).round().to(torch.int8), None)
        self._zeros = torch.zeros(len(weight), dtype=torch.int64)

    def __call__(self, rows: Tensor) -> Tensor:
        rounded, units = _rounded(rows.contiguous().numpy())
        products: Tensor = torch.ops.onednn.qlinear_pointwise(
            torch.from_numpy(rounded), 1.0, 128, self._weight, self._scales, self._zeros,
            None, 1.0, 0, torch.float32, "none", [], "",
        )[: len(rows)]  # fmt: skip
        _rescale(products.numpy(), units, self._bias)
        return products


@kernel(fastmath=True)
def _rounded(rows: Array) -> tuple[Array, Array]:
    """Each value as 128 plus a whole number of its row's units."""
    rounded = np.zeros((len(rows) + -len(rows) % _ROW_MULTIPLE, rows.shape[1]), np.uint8)
    units, bits = np.empty(len(rows), np.float32), rows.view(np.int32)
    largest = np.empty(1, np.int32)
    for row in range(len(rows)):
        most = np.int32(1 << 28)  # the bits of a float without its sign sort as whole numbers, which is quicker
        for at in range(rows.shape[1]):
            most = max(most, np.int32(bits[row, at] & 0x7FFFFFFF))
        largest[0] = most
        units[row] = largest.view(np.float32)[0] / np.float32(127)
        factor = np.float32(1) / units[row]
        for at in range(rows.shape[1]):
            rounded[row, at] = np.int32(rows[row, at] * factor + np.float32(128.5))
    return rounded, units


@kernel(fastmath=True)
def _rescale(products: Array, units: Array, bias: Array) -> None:
    for row in range(len(products)):
        unit = units[row]
        for at in range(len(bias)):
            products[row, at] = products[row, at] * unit + bias[at]
