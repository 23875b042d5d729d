"""What is done one way on a CPU and another on a GPU."""

import platform
from collections.abc import Callable
from functools import cache
from typing import Literal

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn

Precision = Literal["auto", "float32", "bfloat16"]
CPU_TYPES = {"cpu"}


def on_cpu(tensor: Tensor) -> bool:
    """A CPU does best with the least work. A GPU does best with few kernels, and no shape that depends on a value."""
    return tensor.device.type in CPU_TYPES


def of_each(function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """`function(values)`, which has a row for each. A CPU calls it on the distinct values, in sorted order."""
    if not on_cpu(values):
        return function(values)
    distinct, place = values.unique(return_inverse=True)
    return function(distinct).index_select(0, place)


def use_threads(count: int) -> None:
    """For the torch calls of this Python thread."""
    torch.get_num_threads()  # else the thread's first product would take the count that any thread set last
    torch.set_num_threads(count)


@cache
def has_instructions(name: str) -> bool:
    """Whether the processor has them, and this build of torch has oneDNN, which is what uses them."""
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    return bool(is_x86 and torch.backends.mkldnn.is_available() and get_host_cpu_features().get(name))


def uses_bfloat16(precision: Precision, device: torch.device) -> bool:
    """`auto` takes bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return has_instructions("avx512bf16")


def dropout(rows: Tensor, rate: float) -> Tensor:
    """A CPU draws a byte for each value, which is several times faster than `F.dropout`. Rates step by 1/256."""
    if not (dropped := min(round(256 * rate), 255)):
        return rows
    if not on_cpu(rows):
        return nn.functional.dropout(rows, dropped / 256)
    draws = torch.empty(-(-rows.numel() // 8), dtype=torch.int64, device=rows.device).random_(-(2**63), None)
    kept = draws.view(torch.uint8)[: rows.numel()].view(rows.shape).ge_(dropped)
    return rows * kept.to(rows.dtype).mul_(256 / (256 - dropped))


def mixed_precision(precision: Precision, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, uses_bfloat16(precision, device))


def pad_rows(rows: Tensor, value: float = 0.0) -> Tensor:
    """Round the number of rows up, in a bfloat16 step on a CPU.

    There each new shape of a matrix product compiles a kernel, which costs more than the product.
    """
    if not torch.is_autocast_enabled("cpu"):
        return rows
    multiple = 1 << max(len(rows).bit_length() - 5, 0)
    return nn.functional.pad(rows, (0, 0) * (rows.dim() - 1) + (0, -len(rows) % multiple), value=value)
