"""Fitting a search ELM, and choosing how much BERT reads for it."""

from dataclasses import replace

import numpy as np

from sessionrank.config.job import Job
from sessionrank.evaluation.choice import sure_lead
from sessionrank.evaluation.lists import ScoredLists
from sessionrank.tasks.search.evaluation import list_weights, validation_scores
from sessionrank.tasks.search.ranker import SearchRanker
from sessionrank.training.blocks import blocks_in
from sessionrank_models.arrays import Array
from sessionrank_models.rerank.elm import Elm
from sessionrank_models.rerank.fitting import fit_elm
from sessionrank_models.search.fusion import Reading, Views

CROSS_FOLDS = 4
WORTH_READING = 0.005
"""More reading must add this much nDCG@10 on validation, and more than the standard error of that."""


def readings(ranker: SearchRanker, depth: int) -> list[Reading]:
    """From the cheapest to the dearest."""
    alone: Reading = {"encoder": depth} if "encoder" in ranker.networks else {}
    depths = (2 * depth, None) if ranker.networks and ranker.history else ()
    return [{}, *([alone] if alone else []), *({**alone, "first_stage": most} for most in depths)]


def cross_fitted(scored: ScoredLists, ranker: SearchRanker, job: Job) -> tuple[Elm | None, ScoredLists]:
    """The ELM, and the lists with `two_stage` scores from ELMs that were fitted without their group.

    There is none if too few groups have a relevant candidate.
    """
    useful, group, config = scored.lists.total(scored.lists.labels) > 0, scored.about_lists["group"], job.rerank
    if len(groups := np.unique(group[useful])) < CROSS_FOLDS:
        return None, scored
    fold, weights = np.searchsorted(groups, group) % CROSS_FOLDS, scored.about_rows["weight"]
    labels = np.log2(1 + scored.lists.gains(scored.lists.labels) * weights).astype(np.float32)
    views = Views(replace(scored.lists, labels=labels, weights=list_weights(scored.lists, weights)), ranker.view_names)

    def trial(reading: Reading, factor: float) -> tuple[Elm, ScoredLists, Array]:
        columns = views.features(reading, lambda name, _: scored.scores[name], ranker.position)
        (lists, rows), scores = views.matrix(columns, list(columns)), np.empty(len(labels))
        settings = config.model_copy(update={"ridge": factor * config.ridge})

        def fit(mask: Array) -> Elm:
            return fit_elm(blocks_in(lists.take(np.flatnonzero(mask))), settings, job.train.seed)

        for held in (fold == number for number in range(CROSS_FOLDS)):
            scores[rows[lists.spread(held)]] = fit(useful & ~held).scores(lists.take(np.flatnonzero(held)))
        judged = scored.with_scores(two_stage=scores)
        return replace(fit(useful), features=tuple(columns)), judged, validation_scores(judged, "two_stage", job.data)

    longest, tried = scored.lists.lengths.max(), list[list[int]]()
    best: tuple[Elm, ScoredLists, Array] | None = None
    for reading in readings(ranker, config.depth):
        if (read := [min(depth or longest, longest) for depth in reading.values()]) not in tried:
            tried.append(read)
            found = max((trial(reading, factor) for factor in config.ridge_factors), key=lambda each: each[2].mean())
            if not best or (sure_lead(found[2], best[2]) > 0 and (found[2] - best[2]).mean() > WORTH_READING):
                best = found
    assert best
    return best[:2]
