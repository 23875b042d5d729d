"""What every format provides: named columns, in blocks of rows."""

import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from sessionrank.data.tables.messages import show, show_all
from sessionrank.data.tables.streams import File
from sessionrank.errors import SessionRankError
from sessionrank_models.offsets import Array

BLOCK_ROWS = 1 << 17
MAX_COLUMNS = 10_000


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a file, with values as the file holds them."""

    columns: dict[str, pa.Array]
    lines: Array
    """Where each row stands in the file, from 1, for messages."""

    def take(self, rows: Array) -> "Block":
        return Block({name: values.take(rows) for name, values in self.columns.items()}, self.lines[rows])


@dataclass(frozen=True)
class Source:
    """One file seen as a table. A column without a header is named by its position, and a nested one `outer.inner`."""

    format: ClassVar[str]
    file: File
    stored: tuple[str, ...]
    """The columns that are in the file itself."""

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.stored, *(name for name in self.file.partitions if name not in self.stored))

    @property
    def outer_names(self) -> set[str]:
        return {name.partition(".")[0] for name in self.names}

    def read(self, names: Sequence[str], skipped: Counter[str], rows: int) -> Generator[Block, None, None]:
        raise NotImplementedError

    def blocks(
        self, names: Sequence[str], skipped: Counter[str], rows: int = BLOCK_ROWS
    ) -> Generator[Block, None, None]:
        """Stream the named columns, about `rows` at a time, and count the lines that are no rows of the table."""
        stored = [name for name in names if name in self.stored]
        with closing(self.read(stored or self.stored[:1], skipped, rows)) as blocks:
            for block in (block for block in blocks if len(block.lines)):
                folders = {name: pa.repeat(value, len(block.lines)) for name, value in self.file.partitions.items()}
                yield Block({name: folders[name] for name in names if name in folders} | block.columns, block.lines)

    def pieces(self, count: int) -> list[Self]:
        """Up to so many, to be read side by side. Each numbers its rows from 1.

        A cut may fall inside a record. The piece before it then raises an error, and the file must be read whole.
        """
        return [self]

    def records(self) -> Iterator[tuple[int, bytes | dict[str, Any]]]:
        """Each row with its number, whole and still nested: as Python values or as JSON."""
        for block in self.blocks(self.names, Counter()):
            yield from zip(block.lines.tolist(), pa.table(block.columns).to_pylist(), strict=True)

    def column(self, role: str, given: int | str, section: str = "data.columns") -> str:
        """The column that a job means by a position, a name, or the last part of a nested name."""
        names = self.names
        matches = (
            list(names[given : given + 1])
            if isinstance(given, int)
            else [name for name in names if name == given]
            or [name for name in names if plain_name(name) == plain_name(given)]
            or [name for name in names if "." in name and inner_name(name) == plain_name(given)]
        )
        if not matches:
            raise SessionRankError(f"{self.file}: no column {show(given)} for {section}.{role} ({self.choices})")
        if len(matches) > 1 or names.count(matches[0]) > 1:
            raise SessionRankError(f"{self.file}: several columns are named {show(matches[0])}; rename all but one")
        return matches[0]

    @property
    def headerless(self) -> bool:
        return self.stored == tuple(map(str, range(len(self.stored))))

    @property
    def choices(self) -> str:
        if self.stored and self.headerless:
            return f"it has no header, so give positions from 0 to {len(self.stored) - 1}"
        return f"its columns are {show_all(self.names)}"


def plain_name(name: str) -> str:
    """A name without case, spacing, or the type that RecBole's files append."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())


def inner_name(name: str) -> str:
    return plain_name(name.rpartition(".")[2])


def numbered(done: int, count: int) -> Array:
    return np.arange(done + 1, done + 1 + count)
