"""`predict`, for tables in memory as well as for files."""

import tempfile
from pathlib import Path
from typing import overload

import pyarrow as pa
import pyarrow.parquet as pq

from sessionrank.api.frames import Table, as_file
from sessionrank.serving.batch import predict_file
from sessionrank.storage import PathLike


@overload
def predict(
    model: PathLike, requests: Table | PathLike, out: PathLike, k: int | None = None, *, device: str = "cpu"
) -> int: ...
@overload
def predict(
    model: PathLike, requests: Table | PathLike, out: None = None, k: int | None = None, *, device: str = "cpu"
) -> pa.Table: ...
def predict(
    model: PathLike,
    requests: Table | PathLike,
    out: PathLike | None = None,
    k: int | None = None,
    *,
    device: str = "cpu",
) -> int | pa.Table:
    """Rank every request of a file or a table. Returns their number or, without `out`, the replies as an Arrow table.

    `out` is Parquet if its name ends so, and JSON Lines if not. It appears only once it is complete.
    `k` applies to the requests that have none of their own. `device` is where the network runs.
    """
    with as_file(requests) as file:
        if out is not None:
            return predict_file(model, file, out, k, device)
        with tempfile.TemporaryDirectory(prefix="sessionrank-") as scratch:
            predict_file(model, file, replies := Path(scratch, "replies.parquet"), k, device)
            return pq.read_table(replies)
