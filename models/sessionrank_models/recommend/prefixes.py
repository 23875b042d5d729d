"""Session prefixes: what every recommender is asked about."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sessionrank_models.arrays import Array, Ragged, offsets_of, ranges

MAX_CLICKS = 200
"""Ranking reads no further back than this, and the index keeps no more of a session."""


@dataclass(frozen=True)
class Prefixes:
    """Prefix i is `clicks[start[i]:end[i]]`, oldest first. The prefixes of one session share their clicks."""

    clicks: Array
    start: Array
    end: Array

    @classmethod
    def whole(cls, sessions: Ragged) -> Self:
        return cls(sessions.values, sessions.offsets[:-1], sessions.offsets[1:])

    @classmethod
    def concat(cls, parts: Sequence["Prefixes"]) -> Self:
        shifts = offsets_of(np.array([len(part.clicks) for part in parts]))
        return cls(
            np.concatenate([part.clicks for part in parts]),
            np.concatenate([part.start + shift for part, shift in zip(parts, shifts, strict=False)]),
            np.concatenate([part.end + shift for part, shift in zip(parts, shifts, strict=False)]),
        )

    def __len__(self) -> int:
        return len(self.start)

    @property
    def lengths(self) -> Array:
        return self.end - self.start

    def take(self, rows: Array | slice) -> "Prefixes":
        return Prefixes(self.clicks, self.start[rows], self.end[rows])

    def rows(self) -> Ragged:
        return Ragged.from_lengths(self.lengths, self.clicks[ranges(self.start, self.lengths)])

    def last(self, clicks: int) -> "Prefixes":
        return Prefixes(self.clicks, np.maximum(self.start, self.end - clicks), self.end)


@dataclass(frozen=True)
class Examples:
    """Prefixes, each with the click that followed it."""

    prefixes: Prefixes
    targets: Array
    """-1 where the item is unknown."""
    session: Array
    position: Array
    """How many clicks came before the target, unknown items included."""

    @classmethod
    def of(cls, sessions: Ragged, first_target: Array | int = 1) -> Self:
        """Every click from `first_target` on is a target. Unknown items (-1) are left out of prefixes."""
        counts = np.maximum(sessions.lengths - first_target, 0)
        at = ranges(sessions.offsets[:-1] + first_target, counts)
        session = np.repeat(np.arange(len(sessions)), counts)
        known = sessions.values >= 0
        known_before, start = offsets_of(known), sessions.offsets[session]
        prefixes = Prefixes(sessions.values[known], known_before[start], known_before[at])
        return cls(prefixes, sessions.values[at], session, at - start)

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Array | slice) -> "Examples":
        return Examples(self.prefixes.take(rows), self.targets[rows], self.session[rows], self.position[rows])

    def learnable(self) -> "Examples":
        """Those with a known target and a known item before it."""
        return self.take(np.flatnonzero((self.targets >= 0) & (self.prefixes.lengths > 0)))
