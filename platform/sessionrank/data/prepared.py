"""A folder of prepared sessions, as its readers see it. Nothing here needs Ray."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from sessionrank import storage
from sessionrank.artifacts.model_folder import ITEMS
from sessionrank.data.vocabulary import Vocabulary
from sessionrank_models.arrays import Ragged
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.marks import Signals

INDEX, SIGNALS = "index.arrow", "signals.json"
Period = Literal["train", "refresh", "whole"]
"""What a model may know: the training part, that and the validation part, or the test part as well."""
PARTS: dict[Period, tuple[str, ...]] = {
    "train": ("train",),
    "refresh": ("train", "validation"),
    "whole": ("train", "validation", "test"),
}


@dataclass(frozen=True)
class ClickShard:
    """`NAME.arrow` holds the sessions, and `NAME.items.arrow` their items.

    A session has `start`, `first_target` and `items`. It may have `times` and `events`, and `earlier_items` and so on.
    """

    part: str
    name: str
    sessions: int
    examples: int
    late_events: int
    first_time: int
    last_time: int
    events: dict[str, int] = field(default_factory=dict)
    """Its clicks of each type."""


@dataclass(frozen=True)
class PreparedClicks:
    path: Path

    @cached_property
    def summary(self) -> dict[str, Any]:
        """`has_clock`, `logs` (how each input was read) and `shards`, oldest first."""
        return dict(storage.read_json(self.path / "summary.json"))

    def shards(self, *parts: str) -> list[ClickShard]:
        return [ClickShard(**shard) for part in parts for shard in self.summary["shards"] if shard["part"] == part]

    def learnt(self, period: Period) -> list[ClickShard]:
        """The period's sessions. In a leave-one-out split, each part has those of the one before over again."""
        parts = [part for part in PARTS[period] if self.shards(part)]
        return self.shards(*parts[-1:] if self.summary.get("leaves_one_out") else parts)

    def sessions(self, shard: ClickShard) -> pa.Table:
        return storage.read_table(self.path / f"{shard.name}.arrow")

    def items(self, period: Period) -> Iterator[Vocabulary]:
        for shard in self.learnt(period):
            yield Vocabulary.from_table(storage.read_table(self.path / f"{shard.name}.items.arrow"))

    def last_time(self, period: Period) -> int | None:
        return max(shard.last_time for shard in self.learnt(period)) if self.summary["has_clock"] else None

    def vocabulary(self, period: Period) -> Vocabulary:
        return read_vocabulary(self.path / period)

    def index(self, period: Period) -> SessionIndex:
        return read_index(self.path / period, len(self.vocabulary(period)))


def write_catalogue(folder: Path, vocabulary: Vocabulary, sessions: Ragged, signals: Signals) -> None:
    """Files that a model folder takes over from prepared data."""
    storage.write_json(folder / SIGNALS, signals.model_dump(mode="json"))
    storage.write_table(folder / ITEMS, vocabulary.to_table())
    storage.write_arrays(folder / INDEX, vars(sessions))


def read_vocabulary(folder: Path) -> Vocabulary:
    return Vocabulary.from_table(storage.read_table(folder / ITEMS))


def read_signals(folder: Path) -> Signals:
    return Signals.model_validate(storage.read_json(folder / SIGNALS) if (folder / SIGNALS).exists() else {})


def read_index(folder: Path, items: int) -> SessionIndex:
    return SessionIndex(Ragged(**storage.read_arrays(folder / INDEX)), items)
