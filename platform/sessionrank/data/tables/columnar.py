"""Parquet, Arrow (Feather) and ORC, read by Arrow."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Self

import numpy as np
import pyarrow as pa

from sessionrank.data.tables.nesting import Keys, is_list, leaf, leaves
from sessionrank.data.tables.source import Block, Source, numbered
from sessionrank.data.tables.streams import File

OPENINGS = rb"PAR1|ARROW1|\xff{4}|ORC[^\w ,;|]"


@dataclass(frozen=True)
class Columnar(Source):
    format = "parquet"
    keys: dict[str, Keys]
    row_groups: list[int] | None = None
    """Of a Parquet file, if not all are meant."""

    def read(self, names: Sequence[str], skipped: Counter[str], rows: int) -> Generator[Block, None, None]:
        done = 0
        with _opened(self.file, list({self.keys[name][0] for name in names}), rows, self.row_groups) as (_, batches):
            for batch in (whole[at : at + rows] for whole in batches for at in range(0, len(whole), rows)):
                record = batch.to_struct_array()
                yield Block({name: leaf(record, self.keys[name]) for name in names}, numbered(done, len(batch)))
                done += len(batch)

    def pieces(self, count: int) -> list[Self]:
        if count < 2 or not self.file.head.startswith(b"PAR1") or self.file.is_packed():
            return [self]
        with self.file.open() as stream:
            groups = import_module("pyarrow.parquet").ParquetFile(stream).num_row_groups
        shares = np.array_split(np.arange(groups), max(min(count, groups), 1))
        return [replace(self, row_groups=share.tolist()) for share in shares]

    def records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        with _opened(self.file, None, 256) as (_, batches):
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)


def open_columnar(file: File) -> Columnar:
    with _opened(file, None, 1) as (schema, _):
        found = list(leaves(_shape(pa.struct(schema))))
    return Columnar(file, tuple(name for name, _ in found), dict(found))


def _shape(kind: pa.DataType) -> Any:
    if pa.types.is_struct(kind):
        return {field.name: _shape(field.type) for field in kind if not pa.types.is_map(field.type)}
    return [_shape(kind.value_type)] if is_list(kind) else None


@contextmanager
def _opened(
    file: File, names: list[str] | None, rows: int, row_groups: list[int] | None = None
) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    magic = file.head
    with file.open() as stream:
        data = stream if stream.seekable() and not file.member else pa.BufferReader(stream.read())
        if magic.startswith(b"PAR1"):
            parquet = import_module("pyarrow.parquet").ParquetFile
            reader = parquet(data, buffer_size=4 << 20, pre_buffer=False, page_checksum_verification=True)
            yield reader.schema_arrow, reader.iter_batches(rows, row_groups, columns=names, use_threads=False)
        elif magic.startswith(b"ORC"):
            reader = import_module("pyarrow.orc").ORCFile(data)
            yield reader.schema, (reader.read_stripe(at, names) for at in range(reader.nstripes))
        elif magic.startswith(b"ARROW1"):
            reader = pa.ipc.open_file(data)
            yield reader.schema, map(_valid, map(reader.get_batch, range(reader.num_record_batches)))
        else:
            reader = pa.ipc.open_stream(data)
            yield reader.schema, map(_valid, reader)


def _valid(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow's own files are used as they lie, so a damaged offset would crash the process."""
    batch.validate(full=True)
    return batch
