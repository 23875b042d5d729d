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
        total = self
        for other in others:
            total = self.of_clicks(pa.concat_arrays([total.ids, other.ids]), np.append(total.counts, other.counts))
        return total

    def grown(self, seen: "Vocabulary", min_count: int) -> "Vocabulary":
        """These items and then the frequent ones of `seen`, all with the counts of `seen`."""
        joined = Vocabulary(self.ids, np.zeros_like(self.counts)).plus([seen])
        keep = (joined.counts >= min_count) | (np.arange(len(joined)) < len(self))
        return Vocabulary(joined.ids.filter(keep), joined.counts[keep])

    def encode(self, sessions: pa.ChunkedArray) -> Ragged:
        """Lists of ids to rows of numbers, with -1 for an unknown item."""
        numbers = pc.index_in(pc.list_flatten(sessions), self.ids).fill_null(-1).to_numpy()
        return Ragged.from_lengths(pc.list_value_length(sessions).to_numpy(), numbers.astype(np.int32))
