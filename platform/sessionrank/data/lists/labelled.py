"""What every reader of lists returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sessionrank.errors import SessionRankError
from sessionrank_models.arrays import Array, offsets_of
from sessionrank_models.rerank.lists import Lists

MAX_FEATURES = 2000
MAX_VALUES = 1 << 30
"""Rows times features. The lists are read into one process's memory, at four bytes a value."""


@dataclass(frozen=True)
class Labelled:
    lists: Lists
    names: tuple[str, ...]
    """Of the features. A LETOR file's are their numbers."""
    groups: Array
    """Each list's query id. Lists of one group are not independent."""
    sparse: bool = False
    """Whether a feature that is left out is 0, as in a LETOR file, and not missing."""

    @classmethod
    def of_rows(cls, queries: pa.Array, features: Array, labels: Array, names: Sequence[str]) -> "Labelled":
        """Lists in the order in which their queries first appear. A query's rows need not be adjacent."""
        encoded = queries.dictionary_encode()
        owners = encoded.indices.to_numpy()
        order: Array | slice = np.argsort(owners, kind="stable") if (np.diff(owners) < 0).any() else slice(None)
        lists = Lists(offsets_of(np.bincount(owners)), features[order], labels[order].astype(np.float32))
        return cls(lists, tuple(names), encoded.dictionary.to_numpy(zero_copy_only=False))

    @classmethod
    def concat(cls, parts: Sequence["Labelled"]) -> "Labelled":
        lists = Lists.concat([part.lists for part in parts])
        return replace(parts[0], lists=lists, groups=np.concatenate([part.groups for part in parts]))

    def __len__(self) -> int:
        return len(self.lists)

    def take(self, lists: Array) -> "Labelled":
        return replace(self, lists=self.lists.take(lists), groups=self.groups[lists])

    def with_features(self, names: tuple[str, ...], path: str) -> "Labelled":
        """The same lists with exactly these features, in this order."""
        if names == self.names:
            return self
        place = {name: at for at, name in enumerate(self.names)}
        if not self.sparse and (absent := [name for name in names if name not in place]):
            raise SessionRankError(f"{path} lacks the feature {absent[0]!r}")
        padded = np.pad(self.lists.features, ((0, 0), (0, 1)))
        features = np.ascontiguousarray(padded[:, [place.get(name, -1) for name in names]])
        return replace(self, lists=replace(self.lists, features=features), names=names)


def check_size(path: str, rows: int, features: int) -> None:
    if features > MAX_FEATURES or rows * features > MAX_VALUES:
        raise SessionRankError(
            f"{path} has {features:,} features in {rows:,} or more rows; "
            f"the limits are {MAX_FEATURES:,} features and {MAX_VALUES:,} values"
        )
