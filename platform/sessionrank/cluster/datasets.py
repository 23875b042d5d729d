"""The few ways in which the tasks use Ray Data."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa
import ray.data
from ray.data.context import ShuffleStrategy

from sessionrank.progress import Update

_Piece = TypeVar("_Piece")
_Result = TypeVar("_Result")


def expand(pieces: Sequence[_Piece], function: Callable[[_Piece], Iterable[pa.Table]]) -> ray.data.Dataset:
    """The tables that `function` makes of each piece, with a task for each piece."""

    def tables(batch: pa.Table) -> Iterator[pa.Table]:
        for piece in batch["piece"].to_pylist():
            yield from function(pickle.loads(piece))

    dataset = ray.data.from_arrow([pa.table({"piece": [pickle.dumps(piece)]}) for piece in pieces])
    context = dataset.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.shuffle_strategy = ShuffleStrategy.SORT_SHUFFLE_PULL_BASED
    return dataset.map_batches(tables, batch_size=None, batch_format="pyarrow")


def map_pieces(
    pieces: Sequence[_Piece], function: Callable[[_Piece], _Result], update: Update | None = None
) -> list[_Result]:
    """`function` of each piece, computed in parallel and returned in the pieces' order."""

    def result(numbered: tuple[int, _Piece]) -> list[pa.Table]:
        value = pa.array([pickle.dumps(function(numbered[1]))], pa.large_binary())
        return [pa.table({"number": [numbered[0]], "result": value})]

    results: dict[int, _Result] = {}
    for row in expand(list(enumerate(pieces)), result).iter_rows() if pieces else ():
        results[row["number"]] = pickle.loads(row["result"])
        if update:
            update(len(results), len(pieces), "")
    return [results[number] for number in range(len(pieces))]


def map_groups(dataset: ray.data.Dataset, key: str, function: Callable[[pa.Table], Any]) -> ray.data.Dataset:
    """`function` of all the rows of each value of `key`. The values should be few, and their groups large."""
    return dataset.groupby(key).map_groups(function, batch_format="pyarrow")
