"""BM25, and a candidate's overlap in words with its session."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from sessionrank_models.arrays import Array
from sessionrank_models.search.cases import Case, Document
from sessionrank_models.search.terms import Statistics, Weights, dot, summed, terms, unit

FORMAT_1_WORDS = (
    *("BM25", "BM25 share", "BM25 of all queries", "BM25 of the first query", "BM25 of added terms"),
    *("BM25 of dropped terms", "title BM25", "title BM25 of all queries", "query covered", "all queries covered"),
    *("phrases", "like the clicked", "like the skipped", "like the shown", "like the other candidates"),
    *("was clicked", "was skipped", "times shown", "title length", "length", "distinct terms", "mean IDF", "turns"),
)
WORDS = (*FORMAT_1_WORDS, "was just clicked", "last titles covered", "title asked for", "title ever asked for")
KEPT_DOCUMENTS = 10_000
_CONTEXT_RESULTS = 10
"""So many of each earlier query's top results say what the session is about."""


@dataclass(frozen=True)
class _Analysed:
    """All that is fixed for a document."""

    vector: Weights
    content: Weights
    title: Weights
    title_shares: Weights
    style: tuple[float, ...]


class WordFeatures:
    def __init__(self, statistics: Statistics) -> None:
        self._statistics, self._analysed = statistics, lru_cache(KEPT_DOCUMENTS)(self._analyse)

    def __call__(self, cases: Sequence[Case]) -> Array:
        """[candidates, WORDS]."""
        return np.array([row for case in cases for row in self._rows(case)], np.float32).reshape(-1, len(WORDS))

    def _analyse(self, title: str, content: str) -> _Analysed:
        statistics, words = self._statistics, terms(content)
        saturated, count = statistics.saturated(content), max(len(words), 1)
        rarity = sum(map(statistics.idf, words)) / count / statistics.idf("")
        return _Analysed(
            statistics.tf_idf(content),
            saturated,
            statistics.saturated(title, is_title=True),
            _shares(self._weighted(terms(title))),
            (math.log1p(len(terms(title))), math.log1p(len(words)), len(saturated) / count, rarity),
        )

    def _weighted(self, words: Iterable[str]) -> Weights:
        return {term: self._statistics.idf(term) for term in words}

    def _total(self, documents: Iterable[Document]) -> Weights:
        return summed(self._analysed(document.title, document.content).vector for document in documents)

    def _rows(self, case: Case) -> Iterator[list[float]]:
        history = case.history
        queries = [self._weighted(terms(query)) for query in (*(turn.query for turn in history), case.query)]
        query, before = queries[-1], queries[-2] if history else {}
        added = {term: weight for term, weight in query.items() if term not in before}
        dropped = {term: weight for term, weight in before.items() if term not in query}
        views = list(map(_shares, (query, summed(queries), queries[0], added, dropped)))
        phrases = set(pairwise(terms(case.query)))

        clicked = [result for turn in history for result in turn.clicked]
        skipped = [result for turn in history for result in turn.skipped]
        shown = [result for turn in history for result in turn.results[:_CONTEXT_RESULTS]]
        just_clicked = history[-1].clicked if history else []
        centres = [unit(self._total(documents)) for documents in (clicked, skipped, shown)]
        times_shown = Counter(result.id for turn in history for result in turn.results)
        was_clicked, was_skipped, was_just_clicked = ({d.id for d in some} for some in (clicked, skipped, just_clicked))
        last_titles = _shares(self._weighted(term for result in just_clicked for term in terms(result.heading)))
        ever_asked, everyone = views[1] | last_titles, self._total(case.candidates)
        everyone_squared = dot(everyone, everyone)

        for candidate in case.candidates:
            own = self._analysed(candidate.title, candidate.content)
            with_everyone, with_itself = dot(own.vector, everyone), dot(own.vector, own.vector)
            others_length = math.sqrt(max(everyone_squared - 2 * with_everyone + with_itself, 1e-6))
            yield [
                dot(query, own.content),
                *(dot(weights, own.content) for weights in views),
                *(dot(weights, own.title) for weights in views[:2]),
                *(_covered(weights, own.content) for weights in views[:2]),
                len(phrases.intersection(pairwise(terms(candidate.content)))) / max(len(phrases), 1),
                *(dot(own.vector, centre) for centre in centres),
                (with_everyone - with_itself) / others_length,
                candidate.id in was_clicked,
                candidate.id in was_skipped,
                times_shown[candidate.id],
                *own.style,
                len(history),
                candidate.id in was_just_clicked,
                _covered(last_titles, own.content),
                _covered(own.title_shares, query),
                _covered(own.title_shares, ever_asked),
            ]


def _shares(weights: Weights) -> Weights:
    total = sum(weights.values()) or 1
    return {term: weight / total for term, weight in weights.items()}


def _covered(shares: Weights, text: Weights) -> float:
    return sum(share for term, share in shares.items() if term in text)
