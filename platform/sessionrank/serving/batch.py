"""`predict`: a file of requests to a file of replies, in the same order."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json

from sessionrank import storage
from sessionrank.data.logs.source import open_bytes, reading
from sessionrank.errors import SessionRankError
from sessionrank.serving.model import MAX_K, MAX_REQUEST_BYTES, Model, Reply, Request, load

BATCH = 2048
_REPLY_COLUMNS = {
    "items": pa.list_(pa.string()),
    "scores": pa.list_(pa.float64()),
    "model": pa.string(),
    "version": pa.string(),
    "unknown": pa.list_(pa.string()),
    "fallback": pa.bool_(),
    "suggestions": pa.list_(pa.string()),
}


def predict(model: storage.PathLike, requests: storage.PathLike, out: storage.PathLike, k: int | None = None) -> int:
    """Rank every request of a JSON Lines or Parquet file. Returns their number.

    `out` is Parquet if its name ends so, and JSON Lines if not. It appears only once it is complete.
    `k` applies to the requests that have none of their own.
    """
    source, target = storage.reach(requests), storage.reach(out)
    if k is not None and not 1 <= k <= MAX_K:
        raise SessionRankError(f"k must be from 1 to {MAX_K}")
    if not source.is_file():
        raise SessionRankError(f"{source}: no such file")
    if target.is_dir() or (target.exists() and target.samefile(source)):
        raise SessionRankError(f"{target} is {'a folder' if target.is_dir() else 'the input'}; choose another --out")
    loaded: Model[Any] = load(model)
    parsed = _requests(loaded, source, k)
    batches = (loaded.answer(batch) for batch in iter(lambda: list(islice(parsed, BATCH)), []))
    with storage.publishing(target) as draft:
        return _write_parquet(draft, batches) if target.suffix.lower() == ".parquet" else _write_lines(draft, batches)


def _requests(model: Model[Any], path: Path, k: int | None) -> Iterator[Request]:
    for place, raw in _read(path):
        try:
            if len(raw) > MAX_REQUEST_BYTES:
                raise SessionRankError(f"a request may have at most {MAX_REQUEST_BYTES:,} bytes")
            request: Request = model.parse(raw)
        except SessionRankError as error:
            raise SessionRankError(f"{path}, {place}: {error}") from None
        request.k = request.k or k
        yield request


def _read(path: Path) -> Iterator[tuple[str, bytes | dict[str, Any]]]:
    with reading(str(path)), open_bytes(str(path)) as file:
        if file.peek(4).startswith(b"PAR1"):
            rows = (row for batch in pq.ParquetFile(path).iter_batches(BATCH) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield f"row {number}", {key: value for key, value in row.items() if value is not None}
        else:
            for number, line in enumerate(iter(lambda: file.readline(MAX_REQUEST_BYTES + 1), b""), 1):
                if (text := line.removeprefix(codecs.BOM_UTF8)).strip():
                    yield f"line {number}", text


def _write_lines(path: Path, batches: Iterable[list[Reply]]) -> int:
    count = 0
    with path.open("wb") as file:
        for replies in batches:
            file.writelines(to_json(reply) + b"\n" for reply in replies)
            count += len(replies)
    return count


def _write_parquet(path: Path, batches: Iterable[list[Reply]]) -> int:
    """A column has one type, so ids are written as text."""
    count, schema = 0, pa.schema({"id": pa.string()} | _REPLY_COLUMNS)
    with pq.ParquetWriter(path, schema) as writer:
        for replies in batches:
            rows = [{"unknown": [], "fallback": False, **r, "id": str(r["id"]) if "id" in r else None} for r in replies]
            writer.write_table(pa.Table.from_pylist(rows, schema))
            count += len(replies)
    return count
