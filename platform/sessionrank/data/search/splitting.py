"""Which part of a search job each session belongs to, decided from one line a session."""

import hashlib
from dataclasses import dataclass

import numpy as np

from sessionrank.errors import SessionRankError
from sessionrank_models.arrays import Array


@dataclass(frozen=True)
class Outline:
    """A log's sessions, oldest first."""

    rows: Array
    starts: Array | None
    """Seconds since 1970, if the log has a clock."""
    topics: Array | None
    queries: Array


def units(outline: Outline, by_topic: bool) -> Array:
    """For each session, the number of the unit that is never split: itself, or its topic in a fixed random order."""
    if not by_topic:
        return np.arange(len(outline.rows))
    assert outline.topics is not None
    return np.unique([hashlib.sha256(topic.encode()).hexdigest() for topic in outline.topics], return_inverse=True)[1]


def folds(unit: Array, count: int, place: str) -> Array:
    """Each session's fold. Folds are runs of equally many units."""
    _require(unit.max() + 1, count, place)
    return np.asarray(unit * count // (unit.max() + 1))


def held_back(unit: Array, queries: Array, wanted: dict[str, float], place: str) -> Array:
    """Each session's part. From the last unit back, each part takes at least so many queries, and `train` the rest."""
    sizes = np.bincount(unit, queries)
    _require(len(sizes), len(wanted) + 1, place)
    parts, stop = np.full(len(sizes), "train", object), len(sizes)
    for left, (name, count) in zip(range(len(wanted), 0, -1), wanted.items(), strict=True):
        first = max(stop - 1 - int(np.searchsorted(np.cumsum(sizes[:stop][::-1]), count)), left)
        parts[first:stop], stop = name, first
    return parts[unit]


def _require(found: int, needed: int, place: str) -> None:
    if found < needed:
        raise SessionRankError(f"{place} to split: {found}, and at least {needed} are needed")
