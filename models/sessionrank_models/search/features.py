"""What the re-ranker fuses: a model's scores, BM25 and a candidate's overlap with its session.

A saved re-ranker has weights for exactly these columns, so a change here is a new version of the model format.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from sessionrank_models.arrays import Array, offsets_of
from sessionrank_models.rerank.lists import Lists
from sessionrank_models.search.cases import Case, Document
from sessionrank_models.search.terms import Statistics, Weights, dot, summed, terms, unit

BM25 = 0
"""The column of `word_features` that is the `bm25` baseline."""
_COLUMNS = 23
_CONTEXT_RESULTS = 10
"""So many of each earlier query's top results say what the session is about."""


def word_features(cases: Sequence[Case], statistics: Statistics) -> Lists:
    """A list for each case, in the order of its candidates, with all labels 0. No case may be without candidates."""
    vector = lru_cache(maxsize=2048)(statistics.tf_idf)
    features = np.array([row for case in cases for row in _rows(case, statistics, vector)], np.float32)
    offsets = offsets_of(np.array([len(case.candidates) for case in cases]))
    return Lists(offsets, features.reshape(-1, _COLUMNS), np.zeros(len(features), np.float32))


def fused(words: Lists, scores: Array, position: bool) -> tuple[Lists, Array]:
    """The re-ranker's input in the order of a model's scores, and the row of `words` that each row came from.

    A list's scores may be NaN, which the re-ranker takes as missing. Then BM25 orders the list.
    """
    rows = words.order(np.where(np.isnan(scores), words.features[:, BM25], scores))
    columns = [*_relative(words, scores), _relative(words, words.features[:, BM25].astype(np.float64))[1]]
    columns += [np.log1p(words.places)] if position else []
    features = np.column_stack([words.features, *columns]).astype(np.float32)
    return replace(words, features=features[rows], labels=words.labels[rows]), rows


def _relative(lists: Lists, scores: Array) -> tuple[Array, Array]:
    """Scores less their list's mean, and the same in the list's standard deviations."""
    centred = scores - lists.spread(lists.total(scores) / lists.lengths)
    return centred, centred / (lists.spread(np.sqrt(lists.total(centred**2) / lists.lengths)) + 0.1)


def _rows(case: Case, statistics: Statistics, vector: Callable[[str], Weights]) -> Iterator[list[float]]:
    def weighted(words: Iterable[str]) -> Weights:
        return {term: statistics.idf(term) for term in words}

    def shares(weights: Weights) -> Weights:
        total = sum(weights.values()) or 1
        return {term: weight / total for term, weight in weights.items()}

    def centre(documents: Iterable[Document]) -> Weights:
        return unit(summed(vector(document.content) for document in documents))

    history = case.history
    queries = [weighted(terms(query)) for query in (*(turn.query for turn in history), case.query)]
    query, before = queries[-1], queries[-2] if history else {}
    of_content = [
        shares(weights)
        for weights in (
            query,
            summed(queries),
            queries[0],
            {term: weight for term, weight in query.items() if term not in before},
            {term: weight for term, weight in before.items() if term not in query},
        )
    ]
    phrases = set(pairwise(terms(case.query)))
    clicked = [result for turn in history for result in turn.clicked]
    skipped = [result for turn in history for result in turn.skipped]
    shown = [result for turn in history for result in turn.results[:_CONTEXT_RESULTS]]
    centres = [centre(documents) for documents in (clicked, skipped, shown)]
    times_shown = Counter(result.id for turn in history for result in turn.results)
    ids = [{result.id for result in results} for results in (clicked, skipped)]
    everyone = summed(vector(candidate.content) for candidate in case.candidates)
    everyone_squared = dot(everyone, everyone)

    for candidate in case.candidates:
        words, own = terms(candidate.content), vector(candidate.content)
        content, title = statistics.saturated(candidate.content), statistics.saturated(candidate.title, is_title=True)
        with_everyone, with_itself = dot(own, everyone), dot(own, own)
        others_length = math.sqrt(max(everyone_squared - 2 * with_everyone + with_itself, 1e-6))
        yield [
            dot(query, content),
            *(dot(weights, content) for weights in of_content),
            *(dot(weights, title) for weights in of_content[:2]),
            *(dot(weights, dict.fromkeys(content, 1.0)) for weights in of_content[:2]),
            len(phrases.intersection(pairwise(words))) / max(len(phrases), 1),
            *(dot(own, other) for other in centres),
            (with_everyone - with_itself) / others_length,
            *(candidate.id in known for known in ids),
            times_shown[candidate.id],
            math.log1p(len(terms(candidate.title))),
            math.log1p(len(words)),
            len(content) / max(len(words), 1),
            sum(map(statistics.idf, words)) / max(len(words), 1) / statistics.idf(""),
            len(history),
        ]
