"""The second stage's features: all cheap views of a candidate, and BERT's scores of the candidates that they favour.

A saved re-ranker names its features. So a new one may be added freely, but a name must keep its meaning.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sessionrank_models.arrays import Array
from sessionrank_models.rerank.elm import Elm
from sessionrank_models.rerank.lists import Lists
from sessionrank_models.search.word_features import FORMAT_1_WORDS

Columns = Mapping[str, Array]
Reading = Mapping[str, int | None]
"""The networks that a re-ranker asks, each with how many of a list's candidates it reads. None is all."""
NetworkScores = Callable[[str, Array], Array]
"""Takes `encoder` or `first_stage`, and a mask of the rows to score. Gives a value for every row, or NaN."""

_IN_ITS_LIST = ", in its list"
_NETWORK = re.compile(r"(encoder|first_stage)(?: of the best (\d+))?: ")
_FORMAT_1 = (*FORMAT_1_WORDS, "first_stage: lead", "first_stage: standardised", "BM25, standardised")
_CHEAP_SCORE = {"BM25": 1, "near the query": 2, "near the last queries": 1, "near the query and the last title": 1}
_MEMORY_WEIGHT = 2


@dataclass(frozen=True)
class Views:
    """Lists of candidates in their given order, with the features that need no cross-encoder."""

    lists: Lists
    names: Sequence[str]

    @cached_property
    def columns(self) -> Columns:
        columns = dict(zip(self.names, self.lists.features.T, strict=True))
        compared = (name for name in self.names if name == "BM25" or name.startswith(("near ", "feature ")))
        columns |= {name + _IN_ITS_LIST: self._relative(columns[name], 1e-6)[1] for name in compared}
        cheap = sum(weight * columns.get(name + _IN_ITS_LIST, 0) for name, weight in _CHEAP_SCORE.items())
        return columns | {"cheap score": cheap + _MEMORY_WEIGHT * columns.get("remembered lead", 0)}

    def features(self, reading: Reading, of_network: NetworkScores, position: bool) -> Columns:
        columns = dict(self.columns) | ({"position": np.log1p(self.lists.places)} if position else {})
        cheap_places = self.lists.places[np.argsort(self.lists.order(columns["cheap score"]))]
        for network, depth in reading.items():
            read = cheap_places < (depth or np.inf)
            scores = np.where(read, of_network(network, read), np.nan)
            lead, standardised = self._relative(scores, 0.1)
            own = {"score": scores, "lead": lead, "standardised": standardised, "read": read}
            name = f"{network} of the best {depth}" if depth else network
            columns |= {f"{name}: {kind}": values for kind, values in own.items()}
        return columns

    def matrix(self, columns: Columns, names: Sequence[str]) -> tuple[Lists, Array]:
        """The re-ranker's input, best first by the cheap score, and the row that each of its rows came from."""
        rows, missing = self.lists.order(columns["cheap score"]), np.full(len(self.lists.labels), np.nan)
        features = np.stack([columns.get(name, missing) for name in names], 1, dtype=np.float32)
        return replace(self.lists, features=features[rows], labels=self.lists.labels[rows]), rows

    def reranked(self, elm: Elm, of_network: NetworkScores, position: bool) -> Array:
        names = elm.features or (*_FORMAT_1, *["position"] * position)
        columns = dict(self.features(reading_of(elm), of_network, position))
        if not elm.features:  # format 1 ordered its input by the first stage
            columns["BM25, standardised"] = self._relative(columns["BM25"], 0.1)[1]
            columns["cheap score"] = columns["first_stage: score"]
        lists, rows = self.matrix(columns, names)
        return elm.scores(lists)[np.argsort(rows)]

    def _relative(self, values: Array, least_deviation: float) -> tuple[Array, Array]:
        """Values less their list's mean, and the same in the list's standard deviations. NaN stays NaN."""
        lists, known = self.lists, ~np.isnan(values)

        def mean(of: Array) -> Array:
            return lists.spread(lists.total(np.where(known, of, 0.0)) / lists.total(known * 1.0).clip(1))

        centred = values - mean(values.astype(np.float64))
        return centred, centred / (np.sqrt(mean(centred**2)) + least_deviation)


def reading_of(elm: Elm) -> Reading:
    found = filter(None, map(_NETWORK.match, elm.features or _FORMAT_1))
    return {match[1]: int(match[2]) if match[2] else None for match in found}
