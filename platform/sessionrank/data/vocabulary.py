"""The map between item ids and the numbers that models use."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank_models.arrays import Array, Ragged


@dataclass(frozen=True)
class Vocabulary:
    """Items in the order of their first click, so names decide nothing and growth keeps every number."""

    ids: pa.Array
    counts: Array

    @classmethod
    def empty(cls) -> Self:
        return cls.of_clicks(pa.array([], pa.string()))

    @classmethod
    def of_clicks(cls, items: pa.Array, weights: Array | None = None) -> Self:
        encoded = items.dictionary_encode()
        return cls(encoded.dictionary, np.bincount(encoded.indices.to_numpy(), weights).astype(np.int64))

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        return cls(table["id"].combine_chunks(), table["clicks"].to_numpy())

    def to_table(self) -> pa.Table:
        return pa.table({"id": self.ids, "clicks": self.counts})

    def __len__(self) -> int:
        return len(self.ids)

    def plus(self, others: Iterable["Vocabulary"]) -> "Vocabulary":
        """Parts are merged once they outweigh the total so far, so many shards do not each pay for all items."""
        parts = [self]
        for other in others:
            parts.append(other)
            if sum(map(len, parts)) > 2 * len(parts[0]):
                parts = [self._merged(parts)]
        return self._merged(parts)

    @classmethod
    def _merged(cls, parts: list["Vocabulary"]) -> "Vocabulary":
        return cls.of_clicks(pa.concat_arrays([p.ids for p in parts]), np.concatenate([p.counts for p in parts]))

    def grown(self, seen: "Vocabulary", min_count: int, listed: pa.Array | None = None) -> "Vocabulary":
        """These items, the frequent ones of `seen` and all that an item table has `listed`, with `seen`'s counts."""
        joined = Vocabulary(self.ids, np.zeros_like(self.counts)).plus([seen])
        keep = (joined.counts >= min_count) | (np.arange(len(joined)) < len(self))
        if listed is not None:
            joined = joined.plus([Vocabulary(listed, np.zeros(len(listed), np.int64))])
            keep = np.pad(keep, (0, len(joined) - len(keep))) | np.asarray(pc.is_in(joined.ids, listed))
        return Vocabulary(joined.ids.filter(keep), joined.counts[keep])

    def encode(self, sessions: pa.ChunkedArray) -> Ragged:
        """Lists of ids to rows of numbers, with -1 for an unknown item."""
        numbers = pc.index_in(pc.list_flatten(sessions), self.ids).fill_null(-1).to_numpy()
        return Ragged.from_lengths(pc.list_value_length(sessions).to_numpy(), numbers.astype(np.int32))
