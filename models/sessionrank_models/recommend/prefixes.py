"""Session prefixes: what every recommender is asked about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sessionrank_models.arrays import Array, Ragged, offsets_of, ranges
from sessionrank_models.recommend.marks import EARLIER

MAX_CLICKS = 200
"""Ranking reads no further back than this, and the index keeps no more of a session."""


@dataclass(frozen=True)
class Prefixes:
    """Prefix i is `clicks[start[i]:end[i]]`, oldest first. The prefixes of one session share their clicks."""

    clicks: Array
    start: Array
    end: Array
    marks: Array | None = None
    """[clicks, 3], for a model that reads them. See `marks.py`."""

    @classmethod
    def whole(cls, sessions: Ragged, marks: Array | None = None) -> Self:
        """Without their unknown items (-1)."""
        known = sessions.values >= 0
        offsets = offsets_of(known)[sessions.offsets]
        return cls(sessions.values[known], offsets[:-1], offsets[1:], None if marks is None else marks[known])

    @classmethod
    def concat(cls, parts: Sequence["Prefixes"]) -> Self:
        shifts = offsets_of(np.array([len(part.clicks) for part in parts]))
        return cls(
            np.concatenate([part.clicks for part in parts]),
            np.concatenate([part.start + shift for part, shift in zip(parts, shifts, strict=False)]),
            np.concatenate([part.end + shift for part, shift in zip(parts, shifts, strict=False)]),
            np.concatenate(marks) if (marks := [part.marks for part in parts if part.marks is not None]) else None,
        )

    def __len__(self) -> int:
        return len(self.start)

    @property
    def lengths(self) -> Array:
        return self.end - self.start

    def take(self, rows: Array | slice) -> "Prefixes":
        return Prefixes(self.clicks, self.start[rows], self.end[rows], self.marks)

    def rows(self) -> Ragged:
        return Ragged.from_lengths(self.lengths, self.clicks[ranges(self.start, self.lengths)])

    def last(self, clicks: int) -> "Prefixes":
        return Prefixes(self.clicks, np.maximum(self.start, self.end - clicks), self.end, self.marks)

    def click_marks(self) -> Array:
        """Those of `rows().values`."""
        assert self.marks is not None
        return self.marks[ranges(self.start, self.lengths)]

    def this_session(self) -> Ragged:
        """`rows()` without the clicks of earlier sessions."""
        return self.rows() if self.marks is None else self.rows().keep(self.click_marks()[:, EARLIER] == 0)


@dataclass(frozen=True)
class Examples:
    """Prefixes, each with the click that followed it."""

    prefixes: Prefixes
    targets: Array
    """-1 where the item is unknown."""
    session: Array
    position: Array
    """How many clicks came before the target, unknown items included."""
    events: Array
    """The target's type, from 1, or 0."""

    @classmethod
    def of(
        cls, sessions: Ragged, first_target: Array | int = 1, marks: Array | None = None, events: Array | None = None
    ) -> Self:
        """Every click from `first_target` on is a target. Unknown items (-1) are left out of prefixes."""
        counts = np.maximum(sessions.lengths - first_target, 0)
        at = ranges(sessions.offsets[:-1] + first_target, counts)
        session = np.repeat(np.arange(len(sessions)), counts)
        known_before, start = offsets_of(sessions.values >= 0), sessions.offsets[session]
        prefixes = replace(Prefixes.whole(sessions, marks), start=known_before[start], end=known_before[at])
        types = np.zeros(len(at), np.int32) if events is None else events[at]
        return cls(prefixes, sessions.values[at], session, at - start, types)

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Array | slice) -> "Examples":
        columns = (self.targets, self.session, self.position, self.events)
        return Examples(self.prefixes.take(rows), *(column[rows] for column in columns))

    def learnable(self) -> "Examples":
        """Those with a known target and a known item before it."""
        return self.take(np.flatnonzero((self.targets >= 0) & (self.prefixes.lengths > 0)))
