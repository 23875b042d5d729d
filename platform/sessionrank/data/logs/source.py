"""What every file format provides, and the helpers that formats share."""

import gzip
import io
import zlib
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import pyarrow as pa

from sessionrank.errors import SessionRankError
from sessionrank.storage import is_remote, path_of

if TYPE_CHECKING:
    import duckdb

GZIP = b"\x1f\x8b"
BLOCK_ROWS = 1 << 17
BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 16 << 20


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a file, with values as the file holds them."""

    columns: dict[str, pa.Array]
    lines: pa.Array
    """Where each row stands in the file, from 1, for messages."""

    def filter(self, keep: pa.Array) -> "Block":
        columns = {name: values.filter(keep) for name, values in self.columns.items()}
        return Block(columns, self.lines.filter(keep))


@dataclass(frozen=True)
class Source:
    """One file seen as a table. Columns without a header are named by their position."""

    format: ClassVar[str]
    path: str
    names: tuple[str, ...]

    def blocks(self, names: Sequence[str], skipped: Counter[str]) -> Generator[Block, None, None]:
        """Stream the named columns."""
        raise NotImplementedError


def open_raw(path: str) -> io.BufferedReader:
    file = path_of(path).open("rb")
    return io.BufferedReader(file) if is_remote(path) else file


def open_bytes(path: str) -> gzip.GzipFile | io.BufferedReader:
    file = open_raw(path)
    if not file.peek(2).startswith(GZIP):
        return file
    unpacked = gzip.GzipFile(fileobj=file)
    unpacked.myfileobj = file  # type: ignore[assignment]  # so that closing one closes both
    return unpacked


def open_arrow(path: str) -> pa.NativeFile:
    """The file as it is stored, for Arrow's readers."""
    return pa.PythonFile(open_raw(path), "r") if is_remote(path) else pa.OSFile(path)


def is_gzip(path: str) -> bool:
    with open_raw(path) as file:
        return file.read(2) == GZIP


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn the failure of a library on a damaged or unreadable file into a message."""
    try:
        yield
    except (OSError, EOFError, UnicodeError, zlib.error, pa.ArrowException) as error:
        raise SessionRankError(f"{path} is damaged or cannot be read: {first_line(error)}") from error


def line_too_long(path: str, line: int) -> SessionRankError:
    return SessionRankError(f"{path}, row {line}: longer than the limit of {MAX_LINE_BYTES >> 20} MiB")


def connect() -> "duckdb.DuckDBPyConnection":
    """A private DuckDB that keeps row order and touches neither files nor the network."""
    import duckdb

    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_access": False,
            "threads": 1,
        }
    )


def first_line(error: Exception) -> str:
    return "".join(filter(str.isprintable, str(error).strip().partition("\n")[0][:200]))


def show(value: object) -> str:
    """A user's value, short and on one line."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = "" if value is None else str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def show_all(values: Iterable[object]) -> str:
    shown = [show(value) for value in values]
    return ", ".join(shown[:20]) + (", ..." if len(shown) > 20 else "")
