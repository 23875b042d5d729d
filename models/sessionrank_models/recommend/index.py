"""An inverted index over past sessions."""

from functools import cached_property

import numpy as np

from sessionrank_models.arrays import Array, Ragged, insert_sorted, kernel, offsets_of
from sessionrank_models.recommend.prefixes import Prefixes


class SessionIndex:
    """Sessions, oldest first, and for each item the sessions that hold it."""

    def __init__(self, sessions: Ragged, items: int) -> None:
        self.sessions = sessions
        self.items = items

    @cached_property
    def sets(self) -> Ragged:
        """Each session's distinct items, in the order of their last click."""
        return self.sessions.distinct()

    @cached_property
    def postings(self) -> Ragged:
        """Each item's sessions, oldest first."""
        offsets = offsets_of(np.bincount(self.sets.values, minlength=self.items))
        return Ragged(offsets, self.sets.rows[np.argsort(self.sets.values, kind="stable")].astype(np.int32))

    def neighbours(
        self, prefixes: Prefixes, count: int, postings: int, own: Array | None = None
    ) -> tuple[Array, Array]:
        """The `count` sessions of highest Jaccard overlap with each prefix, and the overlaps: [prefixes, count].

        Only the newest `postings` sessions of each item are read. `own` is each prefix's own session,
        which holds its answer and is never a neighbour. Ties go to the newer session; an empty place has
        overlap 0.
        """
        own = np.full(len(prefixes), -1, np.int64) if own is None else own
        return _neighbours(
            prefixes.clicks, prefixes.start, prefixes.end, own,
            self.sets.offsets, self.postings.offsets, self.postings.values, count, postings
        )  # fmt: skip


@kernel()
def _neighbours(
    clicks: Array, start: Array, end: Array, own: Array,
    set_offsets: Array, posting_offsets: Array, postings: Array, count: int, cap: int
) -> tuple[Array, Array]:  # fmt: skip
    best = np.zeros((len(start), count), np.int32)
    overlap = np.zeros((len(start), count), np.float32)
    shared = np.zeros(len(set_offsets) - 1, np.uint8)
    met = np.empty(len(shared), np.int32)
    for row in range(len(start)):
        found = distinct = 0
        for at in range(start[row], end[row]):
            repeated = False
            for earlier in range(start[row], at):
                repeated |= clicks[earlier] == clicks[at]
            if repeated:
                continue
            distinct += 1
            first, stop = posting_offsets[clicks[at]], posting_offsets[clicks[at] + 1]
            for session in postings[max(first, stop - cap) : stop]:
                if shared[session] == 0:
                    met[found] = session
                    found += 1
                shared[session] += 1
        for session in met[:found]:
            size = set_offsets[session + 1] - set_offsets[session]
            jaccard = np.float32(shared[session] / (distinct + size - shared[session]))
            shared[session] = 0
            if session != own[row]:
                insert_sorted(best[row], overlap[row], session, jaccard)
    return best, overlap
