"""Words of a text, and their statistics in the training documents."""

import math
import re
import unicodedata
from collections import ChainMap, Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from sessionrank_models.search.cases import Document

UNSPACED = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
"""Chinese and Japanese characters, as a range of a regular expression."""
_RUNS = re.compile(f"([{UNSPACED}]+)|([^\\W_{UNSPACED}]+)")
_PLURAL = re.compile(r"(?<=[a-z]{2}[^su])s$")
MAX_TERMS = 500_000
MAX_QUERY_WORDS = 20_000
K1, B = 1.2, 0.75

Weights = dict[str, float]


@lru_cache(maxsize=4096)
def terms(text: str) -> tuple[str, ...]:
    """Words in lower case without a plural s. Unspaced script gives each character and each pair of them."""
    found: list[str] = []
    for unspaced, word in _RUNS.findall(unicodedata.normalize("NFKC", text).casefold()):
        found += [*unspaced, *map(str.__add__, unspaced, unspaced[1:])] if unspaced else [_PLURAL.sub("", word)]
    return tuple(found)


@dataclass
class Statistics:
    documents: int = 0
    title_terms: int = 0
    content_terms: int = 0
    frequency: Counter[str] = field(default_factory=Counter)
    """In how many documents each term stands."""
    query_words: Counter[str] = field(default_factory=Counter)
    """Words of queries as they were typed, from which suggestions are made."""

    @classmethod
    def of(cls, documents: Iterable[Document], queries: Iterable[str]) -> "Statistics":
        total = cls(query_words=Counter(word for query in queries for word in query.split()))
        for document in {document.id: document for document in documents}.values():
            content = terms(document.content)
            total.documents += 1
            total.title_terms += len(terms(document.title))
            total.content_terms += len(content)
            total.frequency.update(dict.fromkeys(content, 1))
        return total

    def __add__(self, other: "Statistics") -> "Statistics":
        """The rarest terms are forgotten, so that memory is bounded."""
        return Statistics(
            self.documents + other.documents,
            self.title_terms + other.title_terms,
            self.content_terms + other.content_terms,
            Counter(dict((self.frequency + other.frequency).most_common(MAX_TERMS))),
            Counter(dict((self.query_words + other.query_words).most_common(MAX_QUERY_WORDS))),
        )

    def without(self, documents: Iterable[Document]) -> "Statistics":
        """As if these documents had never been counted."""
        gone = Statistics.of(documents, ())
        lowered = {term: max(self.frequency[term] - count, 0) for term, count in gone.frequency.items()}
        frequency: Any = ChainMap(lowered, self.frequency)
        return replace(self, documents=max(self.documents - gone.documents, 1), frequency=frequency)

    def idf(self, term: str) -> float:
        return math.log((self.documents + 1) / (self.frequency[term] + 0.5))

    def tf_idf(self, text: str) -> Weights:
        """At unit length."""
        return unit({term: (1 + math.log(count)) * self.idf(term) for term, count in Counter(terms(text)).items()})

    def keywords(self, text: str, count: int) -> list[str]:
        weights = self.tf_idf(text)
        return sorted((term for term in weights if len(term) > 1), key=lambda term: -weights[term])[:count]

    def saturated(self, text: str, is_title: bool = False) -> Weights:
        """BM25's weight for each term of a document, before the term's IDF."""
        words = terms(text)
        usual = max(self.title_terms if is_title else self.content_terms, 1) / max(self.documents, 1)
        damping = K1 * (1 - B + B * len(words) / usual)
        return {term: count * (K1 + 1) / (count + damping) for term, count in Counter(words).items()}


def unit(weights: Weights) -> Weights:
    length = math.hypot(*weights.values()) or 1
    return {term: weight / length for term, weight in weights.items()}


def dot(first: Weights, second: Weights) -> float:
    fewer, more = (first, second) if len(first) <= len(second) else (second, first)
    return sum(weight * more[term] for term, weight in fewer.items() if term in more)


def summed(vectors: Iterable[Weights]) -> Weights:
    total: Weights = {}
    for vector in vectors:
        for term, weight in vector.items():
            total[term] = total.get(term, 0.0) + weight
    return total
