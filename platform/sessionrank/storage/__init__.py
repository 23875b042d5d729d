"""Local and S3 files that appear whole or not at all, and fingerprints of their content."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from sessionrank.errors import SessionRankError, TransientError

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"
_WHOLE = "whole.json"


def is_remote(path: PathLike) -> bool:
    return "://" in _text(path)


def _text(path: PathLike) -> str:
    return os.fspath(path) if isinstance(path, os.PathLike) else str(path)


def path_of(path: PathLike) -> Path:
    """An absolute path, local or on S3."""
    if not is_remote(text := _text(path)):
        return Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111  (links are not followed)
    path_on_s3: Path = _s3().s3_path(text)
    return path_on_s3


def reach(path: PathLike) -> Path:
    """`path_of` what a user names, once its store has answered."""
    if is_remote(found := path_of(path)):
        _s3().check_reachable(str(found))
    return found


def _s3() -> Any:
    return import_module(f"{__name__}.s3")  # s3fs is slow to import


@contextmanager
def publishing(path: Path, keep_existing: bool = False, last: str = "") -> Iterator[Path]:
    """A local name to write a file or folder under. It becomes `path` if the block ends well, and is removed if not.

    `keep_existing` is for content that the name decides, which another process may publish first.
    S3 cannot rename, so there a folder's file `last` goes up last, and the folder is whole once that exists.
    """
    if is_remote(path):
        with tempfile.TemporaryDirectory(prefix="sessionrank-") as scratch:
            yield (draft := Path(scratch, "draft"))
            for file in sorted(files_in(draft), key=lambda file: file == draft / last):
                copy_file(file, path if file == draft else path / file.relative_to(draft).as_posix())
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield draft
        for file in files_in(draft):
            with file.open("rb") as written:
                os.fsync(written.fileno())
        if not (keep_existing and path.exists()):
            draft.replace(path)
    except Exception as error:
        if "No space left" in str(error) or "quota exceeded" in str(error):  # each library has its own error for it
            raise TransientError(
                f"the disk is too full for {path}. Make room, and run the same command again"
            ) from None
        raise
    finally:
        remove(draft)


@contextmanager
def assembling(path: Path) -> Iterator[Path]:
    """A folder that several nodes fill with content that its name decides. On S3 a last file says that it is whole."""
    with nullcontext(path) if is_remote(path) else publishing(path, keep_existing=True) as draft:
        yield draft
        write_json(draft / _WHOLE, True)


def is_assembled(path: Path) -> bool:
    return (path / _WHOLE if is_remote(path) else path).exists()


@contextmanager
def fetched(path: Path) -> Iterator[Path]:
    """A file or folder on this machine, for libraries that read no other."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="sessionrank-") as scratch:
        copy(path, Path(scratch, path.name))
        yield Path(scratch, path.name)


@contextmanager
def creating(path: Path) -> Iterator[Path]:
    """Like `publishing`, for a file that must not replace one with other content."""
    with publishing(path) as draft:
        yield draft
        if path.exists() and checksum(path) != checksum(draft):
            raise SessionRankError(f"{path} exists already; choose another name")


def files_in(path: Path) -> list[Path]:
    """A file, or all that are under a folder."""
    return sorted(_s3().objects(path) if is_remote(path) else filter(Path.is_file, [path, *path.rglob("*")]))


def copy(source: Path, target: Path) -> None:
    """A file, or the content of a folder."""
    for file in files_in(source) or [source]:
        copy_file(file, target if file == source else target / file.relative_to(source).as_posix())


def copy_file(source: Path, target: Path) -> None:
    if is_remote(target):
        with fetched(source) as local:
            _s3().upload(local, target)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as original, target.open("wb") as duplicate:
        shutil.copyfileobj(original, duplicate, 1 << 22)


def remove(path: Path) -> None:
    if is_remote(path):
        for file in files_in(path):
            _s3().delete(file)
    elif path.is_dir():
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


def write_table(path: Path, table: pa.Table, more: Iterable[pa.Table] = ()) -> None:
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with publishing(path) as draft, pa.ipc.new_file(str(draft), table.schema, options=options) as writer:
        for rows in chain([table], more):
            writer.write_table(rows)


def read_table(path: Path) -> pa.Table:
    content = path.read_bytes()
    try:
        return pa.ipc.open_file(content).read_all()
    except (OSError, pa.ArrowException):
        raise SessionRankError(
            f"{path} is damaged; if it is prepared data, delete its folder to have it made again"
        ) from None


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """An Arrow file of one row, with a flat list for each array."""
    columns = {name: pa.LargeListArray.from_arrays([0, array.size], array.ravel()) for name, array in arrays.items()}
    shapes = json.dumps({name: array.shape for name, array in arrays.items()})
    write_table(path, pa.table(columns, metadata={"shapes": shapes}))


def read_arrays(path: Path, names: Iterable[str] | None = None) -> dict[str, NDArray[Any]]:
    """All, or those of the `names` that it has."""
    table = read_table(path)
    shapes = json.loads(table.schema.metadata[b"shapes"])
    wanted = {*(names or shapes)}
    return {
        name: table[name][0].values.to_numpy().reshape(shape).copy() for name, shape in shapes.items() if name in wanted
    }


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: Any) -> str:
    """A short name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def fingerprint(files: Iterable[PathLike], by_etag: bool = False) -> str:
    """Depends on the files' content and order, not on their names or dates. Format 1 knew S3 objects `by_etag`."""
    paths = map(path_of, files)
    return digest([_s3().content_tag(path, by_etag) if is_remote(path) else checksum(path) for path in paths])


def stamp(file: PathLike) -> object:
    """Changes whenever the file is written or replaced, and is quick to get."""
    if is_remote(path := path_of(file)):
        return str(path), _s3().call(path, "head_object")["ETag"]
    status = path.stat()
    return str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
