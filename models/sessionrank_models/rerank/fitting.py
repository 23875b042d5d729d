"""Fitting an ELM. Every pass over the data only adds up small matrices, so memory does not grow with it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

from sessionrank_models.arrays import Array
from sessionrank_models.rerank.config import ElmConfig
from sessionrank_models.rerank.elm import PIECE_ROWS, Elm, list_sums, squashed
from sessionrank_models.rerank.laplacian import laplacian_times
from sessionrank_models.rerank.lists import Blocks, Lists, Sums, added

GRAPH_ROWS = 30_000
"""The embedding is learnt from an even sample of whole lists with about this many rows."""
HESSIAN_ROWS = 100_000
"""Beyond this many rows, a Newton step's Hessian is taken from rows drawn by their probability."""
MIN_DRAWS = 4
_SCALES = 2.0 ** np.arange(-1, 7)
_TOLERANCE = 2e-3
"""Refinement ends when a step is expected to gain less than this share of the loss."""


def fit_elm(blocks: Blocks, config: ElmConfig, seed: int = 0, values: bool = False) -> Elm:
    """`values` also fits the weights that predict the labels themselves."""
    random = torch.Generator().manual_seed(seed)
    lists, rows, known, first, second = blocks.sum(_moments)
    mean = first / np.maximum(known, 1)
    deviation = np.sqrt(np.maximum(second / np.maximum(known, 1) - mean**2, 0))
    varies = deviation > 1e-6 * np.abs(mean) + 1e-30
    precision = np.divide(1, deviation, out=np.zeros_like(mean), where=varies)
    nothing = torch.empty(0)
    elm = Elm(config, _single(mean), _single(precision), *_hidden_layer(varies, config, random), *(nothing,) * 5)
    blocks = blocks.map(partial(_by_pieces, elm.standardised))

    if config.context:
        if config.embedding and config.hidden:
            every = max(int(rows) // GRAPH_ROWS, 1)
            elm = replace(elm, beta=_embedding(blocks.sum(partial(_graph_sums, elm=elm, every=every)), config))
        size = elm.beta.shape[1] if elm.beta.numel() else len(mean)
        weights, bias = torch.randn(size, size, generator=random) / size**0.5, torch.randn(size, generator=random)
        elm = replace(elm, context_weights=weights, context_bias=0.3 * bias)

    def over_designs(function: Callable[[Lists, Tensor], Sums]) -> Sums:
        return blocks.sum(partial(_design_sums, elm=elm, function=function))

    output = _solve(over_designs(_centred_sums), config.ridge)
    if config.newton_steps:
        draws = max(HESSIAN_ROWS // int(lists), MIN_DRAWS) if rows > HESSIAN_ROWS else 0
        output = _refine(over_designs, output, config, draws)
    value_output = _single(_solve(over_designs(_uncentred_sums), config.ridge, free=1)) if values else nothing
    return replace(elm, output=_single(output), value_output=value_output)


def _single(array: Array) -> Tensor:
    return torch.tensor(array, dtype=torch.float32)


def _by_pieces(function: Callable[[Lists], Lists], block: Lists) -> Lists:
    return Lists.concat([function(piece) for piece in block.pieces(PIECE_ROWS)])


def _design_sums(block: Lists, elm: Elm, function: Callable[[Lists, Tensor], Sums]) -> Sums:
    return added(function(piece, elm.design(piece)) for piece in block.pieces(PIECE_ROWS))


def _gram(rows: Tensor, others: Tensor | None = None) -> Array:
    return (rows.T @ (rows if others is None else others)).double().numpy()


def _moments(block: Lists) -> Sums:
    def of(piece: Lists) -> Sums:
        values = squashed(piece.features).double()
        sums = ((~values.isnan()).sum(0), values.nan_to_num_(0.0).sum(0), values.square_().sum(0))
        return np.array(len(piece)), np.array(len(values)), *(total.numpy() for total in sums)

    return added(of(piece) for piece in block.pieces(PIECE_ROWS))


def _hidden_layer(varies: Array, config: ElmConfig, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """Each node reads a few of the features that vary."""
    shape, fan_in = (len(varies), config.hidden), min(config.fan_in, len(varies))
    chosen = (torch.rand(shape, generator=random) + torch.from_numpy(varies)[:, None]).topk(fan_in, dim=0).indices
    weights = torch.zeros(shape).scatter_(0, chosen, torch.randn(chosen.shape, generator=random))
    return weights / weights.norm(dim=0), 0.7 * torch.randn(config.hidden, generator=random)


def _graph_sums(block: Lists, elm: Elm, every: int) -> Sums:
    """HᵀLH, HᵀH and the row count. A list is sampled by its content, so that blocks do not matter."""
    sample = block.take(np.flatnonzero((block.digests() >> np.uint64(32)) % np.uint64(every) == 0))
    sums: Sums = (*np.zeros((2, elm.config.hidden, elm.config.hidden)), np.array(0))
    for piece in sample.pieces(PIECE_ROWS):
        h = elm.hidden(torch.from_numpy(piece.features))
        lh = laplacian_times(piece.offsets, piece.features, h.numpy(), elm.config.graph_neighbours)
        sums = added([sums, (_gram(h, torch.from_numpy(lh)), _gram(h), np.array(len(h)))])
    return sums


def _embedding(sums: Sums, config: ElmConfig) -> Tensor:
    """β of eq. 9-10, scaled so that each dimension has a mean square of 1.

    The problem is solved for 1/γ. That also holds when there are fewer rows than nodes, where HᵀH is singular
    and the paper turns to the dual form of eq. 11-12.
    """
    hlh, hh, rows = sums
    penalty = np.eye(len(hh)) + config.smoothness * (hlh + hlh.T) / 2
    inverse_gammas, vectors = scipy.linalg.eigh(hh, penalty)
    wanted = np.flatnonzero(inverse_gammas > 1e-6 * inverse_gammas[-1])[::-1][1 : config.embedding + 1]
    return _single(vectors[:, wanted] * np.sqrt(rows / inverse_gammas[wanted]))


def _solve(sums: Sums, ridge: float, free: int = 0) -> Array:
    """Ridge regression from its sums. The last `free` weights go without a penalty."""
    gram, target = sums
    # float32 sums are good to about 1e-7 of the diagonal, and a smaller penalty would leave noise to be fitted.
    penalty = np.maximum(ridge * (np.arange(len(gram)) < len(gram) - free), 1e-6 * gram.diagonal())
    return np.asarray(scipy.linalg.solve(gram + np.diag(penalty), target, assume_a="sym"))


def _centred(lists: Lists, z: Tensor, weights: Array, rows: Array | slice = slice(None)) -> Tensor:
    """Some rows of z, less their list's weighted mean."""
    owners = torch.from_numpy(lists.spread(np.arange(len(lists)))[rows])
    return z[rows] - list_sums(z, lists, weights).index_select(0, owners)


def _centred_sums(lists: Lists, z: Tensor) -> Sums:
    """Only differences within a list matter to its order, so each list's mean is taken out."""
    centred = _centred(lists, z, lists.spread(1 / lists.lengths))
    weighted = centred if lists.weights is None else centred * _single(lists.row_weights)[:, None]
    return _gram(weighted, centred), _gram(weighted, _single(lists.labels))


def _uncentred_sums(lists: Lists, z: Tensor) -> Sums:
    z = torch.cat([z, torch.ones(len(z), 1)], 1)
    return _gram(z), _gram(z, _single(lists.labels))


def _softmax(lists: Lists, scores: Array) -> tuple[Array, Array, Array]:
    """The cross-entropy of each list's softmax with its gains, the softmax, and the gains' shares.

    In a list with no relevant item all three are 0.
    """
    gains = lists.gains(lists.labels)
    totals = lists.spread(lists.total(gains))
    shares = np.divide(gains, totals, out=np.zeros_like(gains), where=totals > 0)
    shifted = scores.astype(np.float64) - lists.spread(np.maximum.reduceat(scores, lists.offsets[:-1]))
    weights = np.exp(shifted)
    sums = lists.spread(lists.total(weights))
    return (
        np.array((lists.row_weights * shares * (np.log(sums) - shifted)).sum()),
        weights / sums * (totals > 0),
        shares,
    )


def _scale_losses(lists: Lists, z: Tensor, output: Tensor) -> Sums:
    scores = (z @ output).numpy()
    return (np.array([_softmax(lists, scale * scores)[0] for scale in _SCALES]),)


def _newton_sums(lists: Lists, z: Tensor, output: Tensor, draws: int) -> Sums:
    """The loss, its exact gradient and its curvature, which `draws` rows of each list stand for (0: all rows).

    The Hessian weighs rows by their softmax, so it misses a relevant row that is scored low, and the step overshoots.
    Half of the weight therefore goes by the gains, which on average equal the softmax at the optimum.
    """
    loss, softmax, shares = _softmax(lists, (z @ output).numpy())
    weights = (softmax + shares) / 2
    if draws:
        weights = np.diff(np.floor(np.cumsum(weights) * draws + 0.5), prepend=0) / draws
    rows = np.flatnonzero(weights)
    weighted = _centred(lists, z, softmax, rows) * _single(np.sqrt((weights * lists.row_weights)[rows]))[:, None]
    return loss, (_single((softmax - shares) * lists.row_weights) @ z).double().numpy(), _gram(weighted)


def _refine(
    over_designs: Callable[[Callable[[Lists, Tensor], Sums]], Sums], output: Array, config: ElmConfig, draws: int
) -> Array:
    """Newton's method on the listwise loss, from the best multiple of the closed-form weights."""
    (losses,) = over_designs(partial(_scale_losses, output=_single(output)))
    best: Array = output * _SCALES[np.argmin(losses + config.ridge / 2 * _SCALES**2 * (output @ output))]
    best_loss, step = np.inf, np.zeros_like(best)
    for _ in range(config.newton_steps + 1):
        loss, gradient, hessian = over_designs(partial(_newton_sums, output=_single(best - step), draws=draws))
        loss = loss + config.ridge / 2 * ((best - step) ** 2).sum()
        if loss > best_loss:
            step = step / 3
            continue
        best, best_loss = best - step, float(loss)
        gradient = gradient + config.ridge * best
        step = _solve((hessian, gradient), config.ridge)
        if gradient @ step / 2 <= _TOLERANCE * best_loss:
            return np.asarray(best - step)
    return best
