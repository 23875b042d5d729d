"""JSON records, read by DuckDB: one on each line, one after another, or in an array."""

import json
import os
import re
import threading
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.tables.messages import first_line, show
from sessionrank.data.tables.nesting import Keys, leaf, leaves
from sessionrank.data.tables.source import MAX_COLUMNS, Block, Source, numbered
from sessionrank.data.tables.streams import MAX_LINE, File
from sessionrank.errors import SessionRankError

if TYPE_CHECKING:
    import duckdb

HEAD_RECORDS, HEAD_BYTES = 2048, 4 << 20
MAX_DEPTH = 32
_TEXT = "VARCHAR"  # read as text, a number keeps all its digits, and a key may change type from record to record


@dataclass(frozen=True)
class JsonRecords(Source):
    format = "jsonl"
    shape: dict[str, Any]

    @classmethod
    def of(cls, file: File, shape: dict[str, Any]) -> "JsonRecords":
        if len(names := tuple(dict(leaves(shape)))) > MAX_COLUMNS:
            raise SessionRankError(f"{file} has more than the limit of {MAX_COLUMNS:,} columns")
        return cls(file, names, shape)

    def read(self, names: Sequence[str], skipped: Counter[str], rows: int) -> Generator[Block, None, None]:
        keys, done = dict(leaves(self.shape)), 0
        wanted = reduce(merged, (_only(self.shape, keys[name]) for name in names), None) or {"-": _TEXT}
        with closing(_scan(self.file, rows, json.dumps(wanted))) as batches:
            for records in batches:
                if records.null_count:
                    raise _no_object(self.file, done + pc.index(records.is_null(), True).as_py() + 1)
                yield Block({name: leaf(records, keys[name]) for name in names}, numbered(done, len(records)))
                done += len(records)

    def pieces(self, count: int) -> list[Self]:
        has_lines = count > 1 and re.match(r"\s*\{.*\}\s*\n\{", self.file.opening())
        return [replace(self, file=file) for file in self.file.spans(count)] if has_lines else [self]

    def records(self) -> Iterator[tuple[int, bytes]]:
        return enumerate((text.encode() for texts in _scan(self.file, 256) for text in texts.to_pylist()), 1)


def open_json(file: File) -> JsonRecords | None:
    """The columns are the keys of the first records. None if there are no records."""
    with closing(_scan(file, HEAD_RECORDS)) as batches:
        texts: list[str] = next((batch.to_pylist() for batch in batches), [])
    shape: dict[str, Any] = {}
    size = 0
    for number, text in enumerate(texts, 1):
        if not text.startswith("{"):
            raise _no_object(file, number)
        try:
            shape = merged(shape, json.loads(text, parse_int=str, strict=False))
        except RecursionError:
            raise SessionRankError(f"{file}, row {number}: nested deeper than the limit of {MAX_DEPTH}") from None
        except ValueError as error:
            raise SessionRankError(f"{file}, row {number}: {show(text)} is not valid JSON: {error}") from None
        if (size := size + len(text)) > HEAD_BYTES:
            break
    return JsonRecords.of(file, shape) if texts else None


def merged(shape: Any, value: Any, depth: int = 0) -> Any:
    """Widen `shape` to hold a value, or another shape. A record outranks a plain value, and that a list."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        shape = shape if isinstance(shape, dict) else {}
        for key in filter(None, value):
            shape[key] = merged(shape.get(key), value[key], depth + 1)
    elif isinstance(value, list) and (shape is None or isinstance(shape, list)):
        return [reduce(lambda inner, item: merged(inner, item, depth + 1), value, shape[0] if shape else None)]
    elif value is not None and not isinstance(shape, dict):
        return _TEXT
    return shape


def connect() -> "duckdb.DuckDBPyConnection":
    """A connection to a DuckDB that keeps row order and fetches no extension. It is given no path but a pipe's."""
    return _database(os.getpid()).cursor()


@cache
def _database(process: int) -> "duckdb.DuckDBPyConnection":
    import duckdb

    off = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_file_cache")
    return duckdb.connect(config={"threads": 1, **dict.fromkeys(off, False)})


def _only(shape: Any, keys: Keys) -> Any:
    if isinstance(shape, list):
        return [_only(shape[0], keys)]
    return {keys[0]: _only(shape[keys[0]], keys[1:])} if keys else _TEXT


def _no_object(file: File, number: int) -> SessionRankError:
    return SessionRankError(f"{file}, row {number} is not a JSON object")


def _scan(file: File, rows: int, shape: str | None = None) -> Generator[pa.Array, None, None]:
    """The records as text, or in a `shape`. They reach DuckDB through a pipe, so it needs no store, codec or path."""
    import duckdb

    (outlet, inlet), fed = os.pipe(), Future[None]()
    threading.Thread(target=_feed, args=(file, inlet, fed), daemon=True).start()
    select = "CASE WHEN json LIKE '{%' THEN json_transform(json, $2) END" if shape else "json"
    query = f"SELECT {select} FROM read_json_objects($1, format = 'auto', maximum_object_size = {MAX_LINE})"
    params = [f"/dev/fd/{outlet}", *([shape] if shape else [])]
    try:
        with connect() as db, db.sql(query, params=params).to_arrow_reader(rows) as batches:
            yield from (batch.column(0) for batch in batches)
        fed.result()
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        if fed.done():
            fed.result()
        cause = re.sub(r'^.*?Error: | in file "/dev/fd/\d+",?| Try .*', "", first_line(error))
        cause = re.sub(r"(line|record)(?:/value)? (\d+)", lambda at: f"{at[1]} {int(at[2]) - 1}", cause)  # one too high
        if "maximum_object_size" in cause:
            cause = f"a record is longer than the limit of {MAX_LINE >> 20} MiB"
        raise SessionRankError(f"{file}: {cause}") from None
    finally:
        os.close(outlet)


def _feed(file: File, inlet: int, fed: "Future[None]") -> None:
    with suppress(BrokenPipeError), os.fdopen(inlet, "wb") as pipe:
        try:
            pipe.writelines(piece.encode() for piece in file.text(1 << 20))
            fed.set_result(None)
        except Exception as error:  # raised again by the reader
            fed.set_exception(error)
