"""Click memory: how often a query has led to a document, for how often that document was looked at."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sessionrank_models.arrays import Array
from sessionrank_models.search.cases import Document
from sessionrank_models.search.terms import terms

REMEMBERED = ("remembered click rate", "remembered clicks", "remembered looks", "remembered lead")
_PRIOR_LOOKS = 2.0


def pair_keys(query: str, documents: Sequence[Document]) -> Array:
    """A number for the query with each document. Letter case, punctuation and plurals make no difference."""
    words = " ".join(terms(query))
    texts = (f"{words}\0{document.id}".encode(errors="replace") for document in documents)
    return np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts), np.int64)


@dataclass(frozen=True)
class ClickMemory:
    """A row for each time that a result was shown, in the order of the keys and then of time."""

    keys: Array
    moments: Array
    totals: Array
    """[rows, 2]: the key's clicks and looks up to and including that row."""

    @classmethod
    def of(cls, keys: Array, moments: Array, clicked: Array, looks: Array) -> Self:
        order = np.lexsort((moments, keys))
        keys, sums = keys[order], np.stack([clicked[order], looks[order]], 1, dtype=np.float64).cumsum(0)
        before = np.vstack([np.zeros(2), sums])[np.searchsorted(keys, keys)]
        return cls(keys, moments[order], (sums - before).astype(np.float32))

    def latest(self) -> "ClickMemory":
        """Only each key's final totals, which is all that a request needs."""
        last = np.searchsorted(self.keys, self.keys, side="right") - 1 == np.arange(len(self.keys))
        return ClickMemory(self.keys[last], np.full(last.sum(), -np.inf), self.totals[last])

    def features(self, keys: Array, before: Array) -> Array:
        """[keys, REMEMBERED], from what was shown strictly `before` each key's own moment."""
        first, high = np.searchsorted(self.keys, keys), np.searchsorted(self.keys, keys, side="right")
        low = first.copy()
        while len(open_ := np.flatnonzero(low < high)):  # a binary search in each key's own rows
            middle = (low[open_] + high[open_]) // 2
            is_earlier = self.moments[middle] < before[open_]
            low[open_[is_earlier]], high[open_[~is_earlier]] = middle[is_earlier] + 1, middle[~is_earlier]
        clicks, looks = totals = np.zeros((2, len(keys)))
        totals[:, low > first] = self.totals[low[low > first] - 1].T
        rate = np.log((clicks + 0.2 * _PRIOR_LOOKS) / (looks + _PRIOR_LOOKS) / 0.2)
        return np.stack([clicks / (looks + _PRIOR_LOOKS), np.log1p(clicks), np.log1p(looks), rate], 1)
