"""Candidates and re-ranker features from the item table."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sessionrank_models.arrays import Array, Ragged, kernel, offsets_of, ranges
from sessionrank_models.recommend.content import Content
from sessionrank_models.recommend.features import FADING, Columns, named

COMPARED_COLUMNS = 4
"""So many columns of the table get features of their own. The network reads all of them."""
SHELF_ITEMS = 60
_MATCHES = ("as the last click", "as recent clicks", "as all clicks", "as any click", "as the last, if it stays")


@dataclass(frozen=True)
class Shelves:
    """For each category, the items that have lately been clicked most."""

    content: Content
    shares: Array
    """Of `content.tags.values`: the item's share of that tag's recent clicks."""
    items: Ragged
    item_shares: Array

    @classmethod
    def of(cls, content: Content, heat: Array) -> Self:
        items, tags = content.tags.rows, content.tags.values
        heats = heat[items] * (content.columns[tags] < content.categories)
        shares = heats / (np.bincount(tags, heats, len(content.columns))[tags] + 1)
        order = np.flatnonzero(shares)
        order = order[np.lexsort((-shares[order], tags[order]))]
        sizes = np.bincount(tags[order], minlength=len(content.columns))
        best = order[ranges(offsets_of(sizes)[:-1], sizes := sizes.clip(max=SHELF_ITEMS))]
        return cls(content, shares, Ragged.from_lengths(sizes, items[best].astype(np.int32)), shares[best])

    def best_sellers(self, recent: Ragged) -> tuple[Ragged, Array]:
        """The items on the shelves of each prefix's recent items, and the chance of picking each from there."""
        tags = self.content.tags
        offsets, items, chances = _best_sellers(
            recent.offsets, recent.values, tags.offsets, tags.values, self.content.weights,
            self.items.offsets, self.items.values, self.item_shares,
        )  # fmt: skip
        return Ragged(offsets, items), chances

    def shared(self, items: Ragged, recent: Ragged) -> Array:
        """The share of each item's categories that some recent item has too."""
        tags, is_category = self.content.tags, self.content.columns < self.content.categories
        lists = items.offsets, items.values, recent.offsets, recent.values, tags.offsets, tags.values
        return _shared(*lists, self.content.weights, is_category) / self.content.categories

    def features(self, items: Ragged, recent: Ragged) -> Columns:
        content = self.content
        compared = min(int(content.columns.max(initial=-1)) + 1, COMPARED_COLUMNS)
        matrix = _matches(
            items.offsets, items.values, recent.offsets, recent.values,
            content.tags.offsets, content.tags.values, content.weights, content.columns, self.shares, compared,
        )  # fmt: skip
        names = [f"column {column + 1} {match}" for column in range(compared) for match in _MATCHES]
        return named([*names, "chance from the shelves", "share of its shelf"], matrix)


def text_queries(text: Array, recent: Ragged) -> Array:
    """A mean of each prefix's recent items, in which older ones count less."""
    back = recent.offsets[recent.rows + 1] - 1 - np.arange(len(recent.values))
    return np.add.reduceat(text[recent.values] * FADING ** back[:, None].astype(np.float32), recent.offsets[:-1])


@kernel()
def _best_sellers(
    recent_offsets: Array, recent: Array, tag_offsets: Array, tags: Array, weights: Array,
    shelf_offsets: Array, shelf_items: Array, shares: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    most = 0
    for item in recent:
        for tag in tags[tag_offsets[item] : tag_offsets[item + 1]]:
            most += shelf_offsets[tag + 1] - shelf_offsets[tag]
    offsets, items, chances = np.zeros(len(recent_offsets), np.int64), np.empty(most, np.int32), np.empty(most)
    after, interest = np.zeros(len(tag_offsets) - 1, np.int32), np.zeros(len(shelf_offsets) - 1)
    for row in range(len(offsets) - 1):
        own, stop = recent[recent_offsets[row] : recent_offsets[row + 1]], offsets[row]
        for place, item in enumerate(own):
            for at in range(tag_offsets[item], tag_offsets[item + 1]):
                interest[tags[at]] += FADING ** (len(own) - 1 - place) * weights[at] ** 2
        for item in own:
            for tag in tags[tag_offsets[item] : tag_offsets[item + 1]]:
                for at in range(shelf_offsets[tag], shelf_offsets[tag + 1] if interest[tag] else 0):
                    if after[shelf_items[at]] <= offsets[row]:
                        items[stop], chances[stop] = shelf_items[at], 0.0
                        stop += 1
                        after[shelf_items[at]] = stop
                    chances[after[shelf_items[at]] - 1] += interest[tag] * shares[at]
                interest[tag] = 0
        offsets[row + 1] = stop
    return offsets, items[: offsets[-1]], chances[: offsets[-1]]


@kernel()
def _shared(
    offsets: Array, items: Array, recent_offsets: Array, recent: Array,
    tag_offsets: Array, tags: Array, weights: Array, is_category: Array,
) -> Array:  # fmt: skip
    out, met_in = np.zeros(len(items), np.float32), np.full(len(is_category), -1, np.int32)
    for row in range(len(offsets) - 1):
        for item in recent[recent_offsets[row] : recent_offsets[row + 1]]:
            for tag in tags[tag_offsets[item] : tag_offsets[item + 1]]:
                met_in[tag] = row if is_category[tag] else -1
        for place in range(offsets[row], offsets[row + 1]):
            for at in range(tag_offsets[items[place]], tag_offsets[items[place] + 1]):
                out[place] += weights[at] ** 2 * (met_in[tags[at]] == row)
    return out


@kernel()
def _matches(
    offsets: Array, items: Array, recent_offsets: Array, recent: Array,
    tag_offsets: Array, tags: Array, weights: Array, columns: Array, shares: Array, compared: int,
) -> Array:  # fmt: skip
    """For each column, the cosines of `_MATCHES`. "If it stays" is times how often the session kept to its tags."""
    out = np.zeros((len(items), 5 * compared + 2), np.float32)
    profile, stays = np.zeros((len(columns), 4), np.float32), np.empty(compared)
    for row in range(len(offsets) - 1):
        own = recent[recent_offsets[row] : recent_offsets[row + 1]]
        stays[:] = 0.5
        for place, item in enumerate(own):
            fade = FADING ** (len(own) - 1 - place) * (1 - FADING) / (1 - FADING ** len(own))
            for at in range(tag_offsets[item], tag_offsets[item + 1]):
                tag, weight = tags[at], weights[at]
                if columns[tag] < compared:
                    stays[columns[tag]] += weight * profile[tag, 3]
                profile[tag, 0] = weight * (place == len(own) - 1)
                profile[tag, 1] += weight * fade
                profile[tag, 2] += weight / len(own)
                profile[tag, 3] = max(profile[tag, 3], weight)
        for candidate in range(offsets[row], offsets[row + 1]):
            chance = share = 0.0
            for at in range(tag_offsets[items[candidate]], tag_offsets[items[candidate] + 1]):
                tag, weight, column = tags[at], weights[at], columns[tags[at]]
                chance, share = chance + weight * profile[tag, 1] * shares[at], max(share, shares[at])
                if column < compared:
                    for kind in range(4):
                        out[candidate, 5 * column + kind] += weight * profile[tag, kind]
                    out[candidate, 5 * column + 4] += weight * profile[tag, 0] * stays[column] / len(own)
            out[candidate, -2], out[candidate, -1] = np.log1p(1000 * chance), np.log1p(100 * share)
        for item in own:
            for tag in tags[tag_offsets[item] : tag_offsets[item + 1]]:
                profile[tag] = 0
    return out
