"""Products, sums and softmax over the links of a bipartite graph, for each of K chunks at once.

PyG computes them on a GPU. On a CPU it would copy a vector for every link, so Numba kernels take over;
a test holds the two equal.
"""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numba
import numpy as np
import torch
from torch import Tensor

from sessionrank_models.arrays import Array, kernel
from sessionrank_models.devices import on_cpu

_PARALLEL_SIZE = 4096
_this_thread = threading.local()
_one_at_a_time = threading.Lock()
"""Without OpenMP, Numba aborts if two threads enter parallel kernels at once."""


@dataclass(frozen=True)
class Links:
    """Link i leads from row `source[i]` to row `target[i]`."""

    source: Tensor
    target: Tensor
    sources: int
    targets: int
    parts: Tensor
    """Offsets into the links. Two parts share no source and no target, so threads can take one each."""

    @cached_property
    def even_weights(self) -> Tensor:
        """[links, 1]: one over the size of each link's part, where the parts are the targets."""
        return 1 / self.parts.diff().index_select(0, self.target)[:, None]

    @property
    def reverse(self) -> "Links":
        return Links(self.target, self.source, self.targets, self.sources, self.parts)


def dots(links: Links, source: Tensor, target: Tensor) -> Tensor:
    """[sources, K, c], [targets, K, c] -> [links, K]: the dot product of each link's two ends."""
    source, target = source.float(), target.float()
    if on_cpu(source):
        return _apply(_Dots, links, source.contiguous(), target.contiguous())
    return (source.index_select(0, links.source) * target.index_select(0, links.target)).sum(-1)


def spread(links: Links, weights: Tensor, source: Tensor) -> Tensor:
    """[links, K], [sources, K, c] -> [targets, K, c]: for each target, the weighted sum of its sources."""
    weights, source = weights.float(), source.float()
    if on_cpu(source):
        return _apply(_Spread, links, weights.contiguous(), source.contiguous())
    from sessionrank_models.pyg import scatter  # takes seconds to import, which a CPU need not pay

    messages = weights[..., None] * source.index_select(0, links.source)
    return cast(Tensor, scatter(messages, links.target, 0, links.targets))


def softmax(links: Links, scores: Tensor, present: Tensor) -> Tensor:
    """[links, K] -> [links, K]: a softmax over the links into each target, of those that are `present`."""
    if on_cpu(scores):
        return _apply(_Softmax, links, scores.contiguous(), present)
    from sessionrank_models.pyg import softmax

    return cast(Tensor, softmax(scores.masked_fill(~present, -1e30), links.target, None, links.targets) * present)


def _apply(function: Any, *inputs: Any) -> Tensor:
    """On one short prefix, autograd's bookkeeping would take longer than the kernel."""
    return cast(
        Tensor, function.apply(*inputs) if torch.is_grad_enabled() else function.forward(_Unrecorded(), *inputs)
    )


class _Unrecorded:
    def save_for_backward(self, *tensors: Tensor) -> None:
        pass


def _call(function: Any, shape: tuple[int, ...], *tensors: Tensor) -> Tensor:
    out, threads = np.zeros(shape, np.float32), torch.get_num_threads()
    wanted = min(threads, numba.config.NUMBA_NUM_THREADS) if out.size > _PARALLEL_SIZE else 1
    if getattr(_this_thread, "pool", None) != wanted:
        numba.set_num_threads(wanted)
        _this_thread.pool = wanted
        if torch.get_num_threads() != threads:  # Numba's first call sizes the OpenMP pool, which torch shares
            torch.set_num_threads(threads)
    arrays = [tensor.numpy(force=True) for tensor in tensors]
    with _one_at_a_time:
        function(out, *arrays)
    return torch.from_numpy(out)


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, links: Links, source: Tensor, target: Tensor) -> Tensor:
        ctx.links = links
        ctx.save_for_backward(source, target)
        return _call(_dots, (len(links.source), source.shape[1]), links.source, links.target, source, target)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        source, target = ctx.saved_tensors
        return None, spread(ctx.links.reverse, gradient, target), spread(ctx.links, gradient, source)


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, links: Links, weights: Tensor, source: Tensor) -> Tensor:
        ctx.links = links
        ctx.save_for_backward(weights, source)
        shape = (links.targets, *source.shape[1:])
        return _call(_spread, shape, links.source, links.target, links.parts, weights, source)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor | None, Tensor]:
        weights, source = ctx.saved_tensors
        for_weights = dots(ctx.links, source, gradient) if ctx.needs_input_grad[1] else None
        return None, for_weights, spread(ctx.links.reverse, weights, gradient)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, links: Links, scores: Tensor, present: Tensor) -> Tensor:
        ctx.links = links
        out = torch.from_numpy(_softmax(links.target.numpy(), links.targets, scores.detach().numpy(), present.numpy()))
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        (out,), links = ctx.saved_tensors, ctx.links
        weighted = (gradient * out).numpy()
        return (
            None,
            torch.from_numpy(_softmax_back(links.target.numpy(), links.targets, out.detach().numpy(), weighted)),
            None,
        )


@kernel(parallel=True, fastmath=True)
def _dots(out: Array, source_of: Array, target_of: Array, source: Array, target: Array) -> None:
    for link in numba.prange(len(source_of)):
        i, j = np.uint64(source_of[link]), np.uint64(target_of[link])
        for k in range(source.shape[1]):
            total = np.float32(0)
            for c in range(source.shape[2]):
                total += source[i, k, c] * target[j, k, c]
            out[link, k] = total


@kernel(parallel=True, fastmath=True)
def _spread(out: Array, source_of: Array, target_of: Array, parts: Array, weights: Array, source: Array) -> None:
    for part in numba.prange(len(parts) - 1):
        for link in range(parts[part], parts[part + 1]):
            i, j = np.uint64(source_of[link]), np.uint64(target_of[link])
            for k in range(source.shape[1]):
                weight = weights[link, k]
                for c in range(source.shape[2]):
                    out[j, k, c] += weight * source[i, k, c]


@kernel()
def _softmax(target_of: Array, targets: int, scores: Array, present: Array) -> Array:
    links, chunks = scores.shape
    most = np.full((targets, chunks), -np.inf, np.float32)
    total = np.zeros((targets, chunks), np.float32)
    out = np.zeros((links, chunks), np.float32)
    for link in range(links):
        for k in range(chunks):
            if present[link, k]:
                most[target_of[link], k] = max(most[target_of[link], k], scores[link, k])
    for link in range(links):
        for k in range(chunks):
            if present[link, k]:
                out[link, k] = np.exp(scores[link, k] - most[target_of[link], k])
                total[target_of[link], k] += out[link, k]
    for link in range(links):
        for k in range(chunks):
            out[link, k] /= max(total[target_of[link], k], np.float32(1))
    return out


@kernel()
def _softmax_back(target_of: Array, targets: int, out: Array, weighted: Array) -> Array:
    links, chunks = out.shape
    total = np.zeros((targets, chunks), np.float32)
    for link in range(links):
        for k in range(chunks):
            total[target_of[link], k] += weighted[link, k]
    for link in range(links):
        for k in range(chunks):
            weighted[link, k] -= out[link, k] * total[target_of[link], k]
    return weighted
