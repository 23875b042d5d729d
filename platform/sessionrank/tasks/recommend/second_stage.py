"""The lists that a next-item ELM is fitted on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sessionrank.config.recommend import ClickRerank
from sessionrank.tasks.recommend.held_out import HeldOut
from sessionrank.tasks.recommend.ranker import ClickRanker
from sessionrank.training.blocks import BLOCK_ROWS, fit_on_pieces
from sessionrank_models.recommend.prefixes import Prefixes
from sessionrank_models.rerank.elm import Elm
from sessionrank_models.rerank.lists import Lists

JUDGING_EVERY = 4
"""Every fourth validation session judges the ELM that the others fit, so both parts span the whole period."""
ENOUGH_COLD = 100
"""With fewer cold targets than this to fit on, some items are hidden from the first stage to make more."""
HIDDEN_SHARE = 0.02, 0.1
"""As many are hidden as the catalogue has cold items, within these shares of the others."""


def fitting_and_judging(pieces: Sequence[HeldOut]) -> tuple[list[HeldOut], list[HeldOut]]:
    """Two parts of the validation sessions. The first is empty if there are too few for both."""
    judging = [replace(piece, rows=piece.rows[::JUDGING_EVERY]) for piece in pieces]
    fitting = [replace(piece, rows=np.delete(piece.rows, slice(None, None, JUDGING_EVERY))) for piece in pieces]
    return [piece for piece in fitting if len(piece.rows)], judging


def fit_second_stage(ranker: ClickRanker, pieces: Sequence[HeldOut], config: ClickRerank, seed: int) -> Elm | None:
    ranker = with_cold_targets(ranker, pieces, seed)
    elm = fit_on_pieces(pieces, partial(labelled_lists, ranker, cold_weight=config.cold_weight), config, seed)
    marks = np.zeros((1, 3), np.int32) if ranker.signals.marked else None
    ((_, ranking),) = ranker.recommender.chunks(Prefixes(np.zeros(1, np.int32), np.array([0]), np.array([1]), marks))
    return elm and replace(elm, features=tuple(ranking.shortlist.columns))


def with_cold_targets(ranker: ClickRanker, pieces: Sequence[HeldOut], seed: int) -> ClickRanker:
    """Hidden items take the place of cold ones, so that the ELM meets about as many as it will when it is served."""
    if not ranker.content or not pieces:
        return ranker
    counts, random = ranker.counts, np.random.default_rng(seed)
    targets = np.concatenate([piece.examples(ranker).learnable().targets for piece in pieces])
    if (counts[targets] == 0).sum() >= ENOUGH_COLD:
        return ranker
    warm, cold = np.flatnonzero((counts > 0) & ranker.content.described), np.flatnonzero(counts == 0)
    hidden = random.permutation(warm)[: int(np.clip(len(cold), *np.multiply(HIDDEN_SHARE, len(warm))))]
    replaced = random.permutation(np.setdiff1d(cold, targets))[: len(hidden)]
    return replace(ranker, hidden=hidden, listed=np.setdiff1d(np.arange(len(counts)), replaced))


def labelled_lists(ranker: ClickRanker, piece: HeldOut, cold_weight: float = 1) -> Iterator[Lists]:
    """Blocks of the shortlists that hold their target. The others say nothing about order."""
    examples = piece.examples(ranker, learning=True).learnable()
    worth, block = ranker.worth(examples), list[Lists]()
    if ranker.content:
        worth = np.where(ranker.counts[examples.targets], 1, np.float32(cold_weight)) * (1 if worth is None else worth)
    for rows, ranking in ranker.recommender.chunks(examples.prefixes):
        items, lists = ranking.shortlist.items, ranking.shortlist.lists()
        labels = (items.values == examples.targets[rows][items.rows]).astype(np.float32)
        if labels.any():
            lists = replace(lists, labels=labels, weights=None if worth is None else worth[rows])
            block.append(lists.take(np.flatnonzero(lists.total(labels))))
        if sum(len(part.labels) for part in block) >= BLOCK_ROWS:
            yield Lists.concat(block)
            block = []
    if block:
        yield Lists.concat(block)
