"""Short random walks from a session's items, over the items that past sessions held together."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sessionrank_models.arrays import Array, Ragged, insert_sorted, kernel
from sessionrank_models.recommend.features import FADING, POSTINGS
from sessionrank_models.recommend.index import SessionIndex

LINKS = 30
"""Each item keeps so many of its companions."""


@dataclass(frozen=True)
class ItemGraph:
    """Short sessions and new ones make stronger links, and popular items weaker ones."""

    links: Ragged
    chances: Array
    """Of `links.values`. An item's add up to 1."""

    @classmethod
    def of(cls, index: SessionIndex) -> Self:
        sets, postings = index.sets, index.postings
        weights = (1 + 2 * np.linspace(0, 1, len(sets)) ** 4) / np.sqrt(sets.lengths.clip(1))
        offsets, links, chances = _links(
            postings.offsets, postings.values, sets.offsets, sets.values, weights, (postings.lengths + 3.0) ** -0.3
        )
        return cls(Ragged(offsets, links.copy()), chances.copy())

    def walk(self, recent: Ragged) -> tuple[Ragged, Array]:
        """The items that each prefix reaches, and [reached, 2]: the chance of being there after one step and two."""
        offsets, items, chances = _walk(
            recent.offsets, recent.values, self.links.offsets, self.links.values, self.chances
        )
        return Ragged(offsets, items), chances


@kernel()
def _links(
    posting_offsets: Array, postings: Array, set_offsets: Array, sets: Array, weights: Array, discounts: Array
) -> tuple[Array, Array, Array]:
    most = LINKS * np.count_nonzero(np.diff(posting_offsets))
    offsets, links, chances = (
        np.zeros(len(posting_offsets), np.int64),
        np.empty(most, np.int32),
        np.empty(most, np.float32),
    )
    shared, met, strengths = np.zeros(len(discounts)), np.empty(len(discounts), np.int32), np.empty(LINKS)
    for item in range(len(discounts)):
        found, first, stop = 0, offsets[item], posting_offsets[item + 1]
        for session in postings[max(posting_offsets[item], stop - POSTINGS) : stop]:
            for other in sets[set_offsets[session] : set_offsets[session + 1]]:
                if other != item:
                    met[found] = other
                    found += shared[other] == 0
                    shared[other] += weights[session]
        offsets[item + 1] = first + min(found, LINKS)
        own, strength = links[first : offsets[item + 1]], strengths[: min(found, LINKS)]
        strength[:] = 0
        for other in met[:found]:
            insert_sorted(own, strength, other, shared[other] * discounts[other])
            shared[other] = 0
        chances[first : offsets[item + 1]] = strength / strength.sum()
    return offsets, links[: offsets[-1]], chances[: offsets[-1]]


@kernel()
def _walk(
    recent_offsets: Array, recent: Array, link_offsets: Array, links: Array, chances: Array
) -> tuple[Array, Array, Array]:
    """Half of the walks start at any recent item, and the others at the later ones."""
    most = min(len(recent) * LINKS * (LINKS + 1), (len(recent_offsets) - 1) * (len(link_offsets) - 1))
    offsets, items, reached = (
        np.zeros(len(recent_offsets), np.int64),
        np.empty(most, np.int32),
        np.empty((most, 2), np.float32),
    )
    after = np.zeros(len(link_offsets) - 1, np.int32)
    for row in range(len(offsets) - 1):
        own, stop = recent[recent_offsets[row] : recent_offsets[row + 1]], offsets[row]
        fade = FADING ** np.arange(len(own) - 1.0, -1, -1)
        starts, shares = own, (0.5 / len(own) + 0.5 * fade / fade.sum()).astype(np.float32)
        for step in range(2):
            for place, item in enumerate(starts):
                for at in range(link_offsets[item], link_offsets[item + 1]):
                    if after[links[at]] <= offsets[row]:
                        items[stop], reached[stop, 0], reached[stop, 1] = links[at], 0, 0
                        stop += 1
                        after[links[at]] = stop
                    reached[after[links[at]] - 1, step] += shares[place] * chances[at]
            starts, shares = items[offsets[row] : stop], reached[offsets[row] : stop, 0].copy()
        offsets[row + 1] = stop
    return offsets, items[: offsets[-1]], reached[: offsets[-1]]
