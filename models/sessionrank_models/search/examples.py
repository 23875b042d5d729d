"""A case as a network reads it: texts as tokens, each with its role."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Self

import numpy as np

from sessionrank_models.arrays import Array, Ragged, offsets_of


class Role(IntEnum):
    QUERY = 0
    CANDIDATE = 1
    PAST_QUERY = 2
    CLICKED = 3
    SKIPPED = 4
    KEYWORD = 5
    QUERY_KEYWORD = 6
    CANDIDATE_KEYWORD = 7
    NEXT_QUERY = 8


Text = tuple[Role, int, Sequence[int]]
"""A role, an owner and tokens. The owner is how many turns back the text lies, or the number of its candidate."""


@dataclass(frozen=True)
class Example:
    roles: Array
    owners: Array
    lengths: Array
    tokens: Array
    edges: Array
    """Pairs of texts, flat, where the model reads a graph."""
    labels: Array = field(default_factory=lambda: np.empty(0, np.float32))
    """One for each candidate, in training."""
    weights: Array = field(default_factory=lambda: np.empty(0, np.float32))
    """What each candidate's label counts, if not the same: one over the chance that it was looked at."""

    @classmethod
    def of(cls, texts: Sequence[Text], edges: Iterable[tuple[int, int]] = ()) -> Self:
        roles, owners, rows = zip(*texts, strict=True)
        tokens = Ragged.from_rows(rows)
        pairs = np.array(list(edges), np.int32).ravel()
        return cls(np.array(roles, np.int8), np.array(owners, np.int32), tokens.lengths, tokens.values, pairs)

    def texts(self, *roles: Role) -> list[Text]:
        """Those in any of the roles, in their order."""
        tokens, offsets = self.tokens.tolist(), offsets_of(self.lengths).tolist()
        return [
            (Role(role), owner, tokens[offsets[at] : offsets[at + 1]])
            for at, (role, owner) in enumerate(zip(self.roles.tolist(), self.owners.tolist(), strict=True))
            if role in roles
        ]

    def rows(self, *roles: Role) -> list[Sequence[int]]:
        return [tokens for _, _, tokens in self.texts(*roles)]


def packed(examples: Sequence[Example]) -> dict[str, Array]:
    """One or more examples as a few flat arrays."""
    arrays: dict[str, Array] = {}
    for name in vars(examples[0]):
        values = [getattr(example, name) for example in examples]
        arrays |= {name: np.concatenate(values), f"{name} offsets": offsets_of(np.array(list(map(len, values))))}
    return arrays


def unpacked(arrays: Mapping[str, Array], row: int) -> Example:
    names = (name for name in arrays if " " not in name)
    return Example(**{name: Ragged(arrays[f"{name} offsets"], arrays[name])[row] for name in names})


class TrainingExamples:
    """Those of some packed shards."""

    def __init__(self, shards: Sequence[Mapping[str, Array]]) -> None:
        self._shards, self._firsts = shards, offsets_of(np.array([len(shard["roles offsets"]) - 1 for shard in shards]))

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def batch(self, rows: Array, device: object) -> list[Example]:
        shards = np.searchsorted(self._firsts, rows, side="right") - 1
        return [unpacked(self._shards[at], row - self._firsts[at]) for at, row in zip(shards, rows, strict=True)]
