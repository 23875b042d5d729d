"""Parquet: one event a row."""

from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sessionrank.data.logs.source import BLOCK_BYTES, BLOCK_ROWS, Block, Source, open_arrow


@dataclass(frozen=True)
class Parquet(Source):
    format = "parquet"

    def blocks(self, names: Sequence[str], skipped: Counter[str]) -> Generator[Block, None, None]:
        done = 0
        with open_parquet(self.path) as file:
            for batch in file.iter_batches(BLOCK_ROWS, columns=list(names), use_threads=False):
                columns = {name: batch.column(name) for name in names}
                yield Block(columns, pa.array(np.arange(len(batch)) + done + 1))
                done += len(batch)


def sniff_parquet(path: str) -> Parquet:
    with open_parquet(path) as file:
        return Parquet(path, tuple(f.name for f in file.schema_arrow if not pa.types.is_nested(f.type)))


def open_parquet(path: str) -> pq.ParquetFile:
    return pq.ParquetFile(open_arrow(path), buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True)
