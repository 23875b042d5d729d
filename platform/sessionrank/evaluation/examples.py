"""Each test example's figures, kept beside `metrics.json` so that runs can be compared example by example."""

import hashlib
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from sessionrank import storage
from sessionrank.evaluation.metrics import Figures, rank_metrics
from sessionrank_models.arrays import Array

RANKS = "test_ranks.arrow"
"""Of a click log, where an example's figures follow from the rank of its target."""
VALUES = "test_values.arrow"
_ABOUT_THE_EXAMPLE = ("session", "position", "known", "repeated", "popular", "cold", "event")
SAMPLES = 5


class Spool:
    """Tables that can be read again and again. Past a few megabytes they wait in a temporary file."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        self._file, self._starts = tempfile.SpooledTemporaryFile(16 << 20), list[int]()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for table in tables:
            self._starts.append(self._file.tell())
            pickle.dump(table, self._file)

    def __iter__(self) -> Iterator[pa.Table]:
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)


def write_values(folder: Path, figures: Figures, groups: Array) -> None:
    columns = {f"{system} {name}": values for system, metrics in figures.items() for name, values in metrics.items()}
    storage.write_table(folder / VALUES, pa.table({"group": np.unique(groups, return_inverse=True)[1], **columns}))


def read_values(folder: Path, served: str, cutoffs: Sequence[int]) -> tuple[Figures, Array] | None:
    """The figures of each example, and its session or other group. None if the folder does not have them."""
    if (folder / RANKS).exists():
        table = storage.read_table(folder / RANKS)
        sources = {"final": served} | {name: name for name in table.column_names if name not in _ABOUT_THE_EXAMPLE}
        figures = {name: rank_metrics(table[system].to_numpy(), cutoffs) for name, system in sources.items()}
        return figures, table["session"].to_numpy()
    if not (folder / VALUES).exists():
        return None
    table, figures = storage.read_table(folder / VALUES), {}
    for column in table.column_names[1:]:
        system, _, name = column.partition(" ")
        figures.setdefault(system, {})[name] = table[column].to_numpy()
    return figures, table["group"].to_numpy()


def content_digest(parts: Iterable[Iterable[object]]) -> str:
    """Names the test examples by what they are, whatever file they came from."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update("".join(f"{value!r}\n" for value in part).encode())
    return digest.hexdigest()[:16]


def sample_rows(count: int) -> list[int]:
    """Evenly spaced, so that the samples flatter nothing."""
    return sorted({count * (2 * number + 1) // (2 * SAMPLES) for number in range(SAMPLES)}) if count else []
