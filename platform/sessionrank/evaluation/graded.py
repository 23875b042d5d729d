"""Metrics of lists with graded labels. Among equal scores the less relevant row counts as ranked first."""

import numpy as np

from sessionrank_models.arrays import Array
from sessionrank_models.rerank.lists import Lists

CUTOFFS = (1, 3, 5, 10)


def has_relevant(lists: Lists, relevant_from: float) -> Array:
    return lists.total((lists.labels >= relevant_from).astype(np.int64)) > 0


def list_metrics(lists: Lists, scores: Array, relevant_from: float) -> dict[str, Array]:
    """A value for each list that has a relevant row. nDCG's gain is 2^label - 1.

    `one_error` is whether the first row is not relevant, and `coverage` how many steps down the last relevant
    row stands, as in multi-label ranking: for both, less is better.
    """
    owners, ranks = lists.spread(np.arange(len(lists))), lists.places + 1
    labels = lists.labels[np.lexsort((lists.labels, -scores, owners))]
    gains, ideal = (lists.gains(values) / np.log2(ranks + 1) for values in (labels, labels[lists.order(labels)]))
    relevant, judged, firsts = labels >= relevant_from, has_relevant(lists, relevant_from), lists.offsets[:-1]
    seen = np.cumsum(relevant)
    precision = (seen - lists.spread(seen[firsts] - relevant[firsts])) / ranks

    def ratio(above: Array, below: Array) -> Array:
        return np.asarray(lists.total(above)[judged] / lists.total(below)[judged])

    return {
        **{f"ndcg@{k}": ratio(gains * (ranks <= k), ideal * (ranks <= k)) for k in CUTOFFS},
        "map": ratio(precision * relevant, relevant.astype(np.int64)),
        "mrr": np.maximum.reduceat(relevant / ranks, firsts)[judged],
        "one_error": 1.0 - relevant[firsts][judged],
        "coverage": np.maximum.reduceat(relevant * lists.places, firsts)[judged].astype(np.float64),
    }
