"""The few ways in which the tasks use Ray Data. Without a Ray, and in a trial, the same steps run in this process."""

import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.logger import Update
from sessionrank.runtime.trial import TRIAL

if TYPE_CHECKING:
    from ray.data import Dataset


def has_ray() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def cpus() -> int:
    return (
        max(int(sys.modules["ray"].cluster_resources().get("CPU", 1)), 1) if has_ray() else os.process_cpu_count() or 1
    )


class Tables:
    """Arrow tables with one schema. Steps are lazy and parallel, and keep the order."""

    def __init__(self, dataset: "Dataset") -> None:
        self.dataset = dataset

    @staticmethod
    def of(tables: Iterable[pa.Table], block_bytes: int | None = None) -> "Tables":
        if TRIAL.get() or not has_ray():
            return _OwnTables(list(tables))
        import ray.data  # takes seconds, which checking a job need not pay
        from ray.data.context import ShuffleStrategy

        blocks: list[Any] = [ray.put(table) for table in tables]
        dataset = ray.data.from_arrow_refs(blocks)
        context = dataset.context
        context.enable_progress_bars = context.print_on_execution_start = False
        context.execution_options.preserve_order = True
        context.shuffle_strategy = ShuffleStrategy.SORT_SHUFFLE_PULL_BASED
        context.target_max_block_size = block_bytes or context.target_max_block_size
        return Tables(dataset)

    def flat_map(self, function: Callable[[pa.Table], Iterator[pa.Table]]) -> "Tables":
        def of_batch(batch: pa.Table) -> Iterator[pa.Table]:
            yield from function(batch)

        return Tables(self.dataset.map_batches(of_batch, batch_size=None, batch_format="pyarrow"))

    def map_groups(self, key: str, function: Callable[[pa.Table], pa.Table]) -> "Tables":
        """`function` of all the rows of each value of `key`. The values should be few, and their groups large."""
        return Tables(self.dataset.groupby(key).map_groups(function, batch_format="pyarrow"))

    def select(self, columns: Sequence[str]) -> "Tables":
        return Tables(self.dataset.select_columns(list(columns)))

    def union(self, others: Sequence["Tables"]) -> "Tables":
        return Tables(self.dataset.union(*(other.dataset for other in others))) if others else self

    def materialize(self) -> "Tables":
        return Tables(self.dataset.materialize())

    def __iter__(self) -> Iterator[pa.Table]:
        return iter(self.dataset.iter_batches(batch_size=None, batch_format="pyarrow"))

    def count(self) -> int:
        return int(self.dataset.count())

    def stored_bytes(self) -> int:
        """In Ray's object store, once materialised."""
        return int(self.dataset.size_bytes())


class _OwnTables(Tables):
    """The same steps, at once and in this process."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        self._tables = [table for table in tables if len(table)]

    def flat_map(self, function: Callable[[pa.Table], Iterator[pa.Table]]) -> Tables:
        return _OwnTables(result for table in self for result in function(table))

    def map_groups(self, key: str, function: Callable[[pa.Table], pa.Table]) -> Tables:
        rows = pa.concat_tables(self) if self._tables else pa.table({key: []})
        return _OwnTables(
            function(rows.filter(pc.equal(rows[key], value))) for value in sorted(set(rows[key].to_pylist()))
        )

    def select(self, columns: Sequence[str]) -> Tables:
        return _OwnTables(table.select(columns) for table in self)

    def union(self, others: Sequence[Tables]) -> Tables:
        return _OwnTables(table for tables in (self, *others) for table in tables)

    def materialize(self) -> Tables:
        return self

    def __iter__(self) -> Iterator[pa.Table]:
        return iter(self._tables)

    def count(self) -> int:
        return sum(map(len, self))

    def stored_bytes(self) -> int:
        return 0


@dataclass(frozen=True)
class Pieces[Piece]:
    """Python values, each a unit of work, as the rows of such tables."""

    rows: Tables

    @staticmethod
    def of[Result](values: Iterable[Result], block_bytes: int | None = None) -> "Pieces[Result]":
        return Pieces(Tables.of(map(_packed, values), block_bytes))

    def tables(self, function: Callable[[Piece], Iterable[pa.Table]]) -> Tables:
        """The tables that `function` makes of each piece."""
        return self.rows.flat_map(lambda batch: (table for piece in _unpacked(batch) for table in function(piece)))

    def flat_map[Result](self, function: Callable[[Piece], Iterable[Result]]) -> "Pieces[Result]":
        return Pieces(self.tables(lambda piece: map(_packed, function(piece))))

    def map[Result](self, function: Callable[[Piece], Result]) -> "Pieces[Result]":
        return self.flat_map(lambda piece: [function(piece)])

    def materialize(self) -> "Pieces[Piece]":
        return Pieces(self.rows.materialize())

    def __iter__(self) -> Iterator[Piece]:
        return (piece for batch in self.rows for piece in _unpacked(batch))


def _packed(value: object) -> pa.Table:
    return pa.table({"piece": pa.array([pickle.dumps(value, protocol=5)], pa.large_binary())})


def _unpacked(batch: pa.Table) -> Iterator[Any]:
    return (pickle.loads(piece.as_buffer()) for piece in batch["piece"])


def map_pieces[Piece, Result](
    pieces: Sequence[Piece], function: Callable[[Piece], Result], update: Update
) -> list[Result]:
    """`function` of each piece, with progress."""
    results = []
    for result in Pieces.of(pieces).map(function):
        results.append(result)
        update(len(results), len(pieces), "")
    return results
