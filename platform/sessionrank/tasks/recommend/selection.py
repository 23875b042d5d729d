"""From a system's scores to the best items that each request allows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sessionrank.tasks.constraints import Constraints
from sessionrank_models.arrays import Array, Ragged
from sessionrank_models.recommend.scores import Scores

DEEPEST = 400
"""A constrained list is sought among at most so many of the best items, before all that it allows are scored."""
FEW = 0.02
"""If no more than this share of the items is allowed, they are scored at once."""


@dataclass(frozen=True)
class Wish:
    k: int
    banned: Sequence[int] = ()
    allowed: Array | None = None
    """Whether each item is, if not all are."""
    caps: Mapping[str, int | None] | None = None

    @property
    def depth(self) -> int:
        """How many of the best items are likely to hold the list. 0 if scoring the allowed ones is quicker."""
        if self.allowed is None and not self.caps:
            return self.k + len(self.banned)
        share = 1.0 if self.allowed is None else np.count_nonzero(self.allowed) / len(self.allowed)
        return 0 if share <= FEW else min(int(3 * self.k / share), max(DEEPEST, 2 * self.k)) + len(self.banned)


def select(wishes: Sequence[Wish], scores: Scores, constraints: Constraints, items: int) -> list[tuple[Array, Array]]:
    """Each row's items and their scores: exactly the head of the whole ranking, less what is not allowed."""

    def kept(wish: Wish, ranked: Array, values: Array) -> tuple[Array, Array]:
        if wish.allowed is not None:
            ranked, values = ranked[keep := wish.allowed[ranked]], values[keep]
        if wish.banned:
            ranked, values = ranked[keep := ~np.isin(ranked, wish.banned)], values[keep]
        places = constraints.capped(ranked, wish.caps, wish.k) if wish.caps else slice(wish.k)
        return ranked[places], values[places]

    depth, lists = min(max(wish.depth for wish in wishes), items), []
    best, best_scores = scores.top(depth) if depth else (np.empty((len(wishes), 0), np.int32),) * 2
    for row, wish in enumerate(wishes):
        lists.append(kept(wish, best[row], best_scores[row]))
        if len(lists[row][0]) < wish.k and depth < items:
            own = (np.arange(items) if wish.allowed is None else np.flatnonzero(wish.allowed))[::-1].astype(np.int32)
            values = scores.at(Ragged((np.arange(len(wishes) + 1) > row) * len(own), own))
            order = np.argsort(-values, kind="stable")
            lists[row] = kept(wish, own[order], values[order])
    return lists
