"""A folder of prepared search sessions, as its readers see it. Nothing here needs Ray."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from sessionrank import storage
from sessionrank.data.search.records import Session
from sessionrank_models.arrays import Array
from sessionrank_models.search.terms import Statistics

_COUNTERS = ("frequency", "query_words")


@dataclass(frozen=True)
class SearchShard:
    """`NAME.arrow` holds the sessions, and `NAME.terms.arrow` the statistics of their words."""

    path: Path
    part: str
    sessions: int
    queries: int
    late_queries: int
    labelled: dict[str, int]
    """How many queries have a click (`clicks`), and how many a relevant result (`grades`)."""
    results: int = 0
    blank: int = 0
    """Results with no title, text or features."""
    features: Sequence[str] = ()

    def read(self) -> Iterator[tuple[str, float, Session]]:
        """Each session with its group, which is its topic or its own, and its start or else its place in the log."""
        table = storage.read_table(self.path)
        moments = table["moment"].to_pylist() if "moment" in table.column_names else [0.0] * len(table)  # format 1
        sessions = map(Session.model_validate_json, table["session"].to_pylist())
        return zip(table["group"].to_pylist(), moments, sessions, strict=True)

    def digests(self) -> Array:
        """A number for each session, from its id, queries and results."""
        digests: Array = storage.read_table(self.path)["digest"].to_numpy()
        return digests

    @property
    def terms(self) -> Path:
        return self.path.with_suffix(".terms.arrow")


@dataclass(frozen=True)
class PreparedSearches:
    path: Path

    @cached_property
    def summary(self) -> dict[str, Any]:
        """`logs` (how each input was read), `split` and `shards`."""
        return dict(storage.read_json(self.path / "summary.json"))

    def shards(self, *parts: str) -> list[SearchShard]:
        found = (shard for part in parts for shard in self.summary["shards"] if shard["part"] == part)
        return [SearchShard(**shard | {"path": self.path / shard["path"]}) for shard in found]


def write_statistics(path: Path, statistics: Statistics) -> None:
    totals = {name: value for name, value in vars(statistics).items() if name not in _COUNTERS}
    columns: dict[str, Any] = {}
    for name in _COUNTERS:
        words, counts = zip(*getattr(statistics, name).most_common() or [("", 0)], strict=True)
        columns |= {name: [words], f"{name} counts": [counts]}
    storage.write_table(path, pa.table(columns, metadata={"totals": json.dumps(totals)}))


def read_statistics(path: Path) -> Statistics:
    table = storage.read_table(path)
    (row,) = table.to_pylist()
    counters = {name: +Counter(dict(zip(row[name], row[f"{name} counts"], strict=True))) for name in _COUNTERS}
    return Statistics(**json.loads(table.schema.metadata[b"totals"]) | counters)
