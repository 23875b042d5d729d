"""A file's bytes and text, wherever it is stored and however it is packed."""

import codecs
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO, Any

import pyarrow as pa
from compression.zstd import ZstdError

from sessionrank.config.click_log import TableOptions
from sessionrank.data.tables.messages import first_line
from sessionrank.errors import SessionRankError
from sessionrank.storage import path_of

MAX_LINE = 16 << 20
PACKING = 4
"""About how much smaller Parquet or compressed text is than plain text."""
MAX_RATIO, ALWAYS_ALLOWED = 200, 32 << 20
_CODECS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d[1\x17]",
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\x28\xb5\x2f\xfd|.\x2a\x4d\x18",
}
_DAMAGE = (OSError, EOFError, MemoryError, zlib.error, lzma.LZMAError, ZstdError, zipfile.BadZipFile, pa.ArrowException)


@dataclass(frozen=True)
class File:
    path: str
    options: TableOptions = field(default_factory=TableOptions)
    member: str = ""
    """Its name inside `path`, if that is a zip archive."""
    partitions: dict[str, str] = field(default_factory=dict)
    """The columns that the names of its folders give."""
    span: tuple[int, int] | None = None
    """If only some of it is meant: the lines that begin within these bytes."""

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    def __fspath__(self) -> str:
        """What is stored, for its size or its fingerprint."""
        return self.path

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The unpacked bytes. A library's failure on them, in the block too, becomes a message."""
        try:
            with ExitStack() as stack:
                stored = stack.enter_context(path_of(self.path).open("rb"))
                stream: IO[bytes] = stored
                if self.span:
                    yield io.BufferedReader(_Lines(stored, *self.span))
                    return
                if self.member:
                    stream = stack.enter_context(zipfile.ZipFile(stored).open(self.member))
                magic, _ = stream.read(8), stream.seek(0)
                if codec := next((name for name, opening in _CODECS.items() if re.match(opening, magic)), None):
                    from fsspec.compression import compr

                    unpacked = stack.enter_context(compr[codec](stream, mode="rb"))
                    stream = io.BufferedReader(_Metered(unpacked, lambda size: self.check_size(size, stored.tell())))
                yield stream
        except UnicodeError:
            raise SessionRankError(
                f"{self} is not {self.options.encoding} text; set data.encoding, such as windows-1252 or utf-16"
            ) from None
        except _DAMAGE as error:
            raise SessionRankError(f"{self} is damaged or cannot be read: {first_line(error)}") from error

    def check_size(self, unpacked: int, packed: int) -> None:
        limit = (self.options.max_unpacked_gb or 0) * 1e9 or max(ALWAYS_ALLOWED, MAX_RATIO * packed)
        if unpacked > limit:
            raise SessionRankError(
                f"{self} unpacks to more than the limit of {limit / 1e9:.3g} GB; if so meant, set data.max_unpacked_gb"
            )

    def spans(self, count: int) -> list["File"]:
        """So many stretches of whole lines, if the file can be entered at any byte, and else just itself."""
        if count < 2 or codecs.lookup(self.options.encoding).name != "utf-8" or self.is_packed():
            return [self]
        size = path_of(self.path).stat().st_size
        return [replace(self, span=(size * at // count, size * (at + 1) // count)) for at in range(count)]

    def is_packed(self) -> bool:
        with self.open() as stream:
            return bool(self.member) or not stream.seekable()

    @cached_property
    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(8192)

    def text(self, size: int, whole_lines: bool = False) -> Generator[str, None, None]:
        """Pieces of about `size` characters, with no byte order mark and one kind of line end."""
        with self.open() as stream, io.TextIOWrapper(stream, self.options.encoding) as text:
            while piece := text.read(size):
                rest = text.readline(MAX_LINE + 1) if whole_lines and not piece.endswith("\n") else ""
                if len(rest) + len(piece) - piece.rfind("\n") > MAX_LINE:
                    raise SessionRankError(f"{self} has a line longer than the limit of {MAX_LINE >> 20} MiB")
                yield piece.removeprefix("\ufeff") + rest

    def opening(self) -> str:
        return next(self.text(8192), "")

    def lines(self) -> Iterator[str]:
        for piece in self.text(1 << 16, whole_lines=True):
            yield from io.StringIO(piece)


class _Lines(io.RawIOBase):
    """The lines of a stream that begin from `start` to before `stop`."""

    def __init__(self, stream: IO[bytes], start: int, stop: int) -> None:
        self.stream, (first, self.end) = stream, (self._line_from(stream, at) for at in (start, stop))
        stream.seek(first)

    @staticmethod
    def _line_from(stream: IO[bytes], at: int) -> int:
        stream.seek(max(at - 1, 0))
        while at and (data := stream.read(1 << 16)):
            if end := data.find(b"\n") + 1:
                return stream.tell() - len(data) + end
        return stream.tell()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.stream.read(max(min(len(buffer), self.end - self.stream.tell()), 0))
        buffer[: len(data)] = data
        return len(data)


class _Metered(io.RawIOBase):
    """Tells `check` how many bytes have been read."""

    def __init__(self, stream: Any, check: Callable[[int], None]) -> None:
        self.stream, self.check = stream, check

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self.stream.readinto(buffer)
        self.check(self.stream.tell())
        return count
