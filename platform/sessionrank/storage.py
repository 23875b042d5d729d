"""Files that appear whole or not at all, and fingerprints of their content."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from sessionrank.errors import SessionRankError

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"


def local_path(path: PathLike) -> Path:
    if "://" in os.fspath(path):
        raise SessionRankError(f"{path}: only local paths are supported")
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111  (links are not followed)


@contextmanager
def publishing(path: Path, keep_existing: bool = False) -> Iterator[Path]:
    """A name to write a file or folder under. It becomes `path` if the block ends well, and is removed if not.

    `keep_existing` is for content that the name decides, which another process may publish first.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield draft
        for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
            with file.open("rb") as written:
                os.fsync(written.fileno())
        if not (keep_existing and path.exists()):
            draft.replace(path)
    finally:
        remove(draft)


@contextmanager
def creating(path: Path) -> Iterator[Path]:
    """Like `publishing`, for a file that must not replace one with other content."""
    with publishing(path) as draft:
        yield draft
        if path.exists() and checksum(path) != checksum(draft):
            raise SessionRankError(f"{path} exists already; choose another name")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with publishing(path) as draft:
        draft.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise SessionRankError(f"{path} is damaged: {error}") from None


def write_table(path: Path, table: pa.Table) -> None:
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with publishing(path) as draft, pa.ipc.new_file(str(draft), table.schema, options=options) as writer:
        writer.write_table(table)


def read_table(path: Path) -> pa.Table:
    with pa.ipc.open_file(str(path)) as reader:
        return reader.read_all()


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """An Arrow file of one row, with a flat list for each array."""
    columns = {name: pa.LargeListArray.from_arrays([0, array.size], array.ravel()) for name, array in arrays.items()}
    shapes = json.dumps({name: array.shape for name, array in arrays.items()})
    write_table(path, pa.table(columns, metadata={"shapes": shapes}))


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    table = read_table(path)
    shapes = json.loads(table.schema.metadata[b"shapes"])
    return {name: table[name][0].values.to_numpy().reshape(shape).copy() for name, shape in shapes.items()}


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: Any) -> str:
    """A short name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def fingerprint(files: Iterable[PathLike]) -> str:
    """Depends on the files' content and order, not on their names or dates."""
    return digest([checksum(Path(file)) for file in files])
