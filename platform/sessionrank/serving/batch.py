"""`predict`: a file of requests to a file of replies, in the same order."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json

from sessionrank import storage
from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.artifacts.run_folder import require_free
from sessionrank.config import plugins
from sessionrank.data.requests import MAX_REQUEST_BYTES, RawRequest, read_requests
from sessionrank.errors import SessionRankError
from sessionrank.tasks import model_type
from sessionrank.tasks.model import MAX_K, Model, Reply, load

MAX_THREADS = 4
"""More would mostly wait for Python's lock."""
LOCAL_SECONDS = 120.0
"""Work that one thread would finish within so long does not wait for Ray to start."""
PIECE_SECONDS = 4.0
WINDOW_BYTES = 256 << 20
"""Ray Data is handed about this much of the input at a time."""
FIRST_BATCH = 32
BATCH = 2048
_REPLY_COLUMNS = {
    "items": pa.list_(pa.string()),
    "scores": pa.list_(pa.float64()),
    "model": pa.string(),
    "version": pa.string(),
    "unknown": pa.list_(pa.string()),
    "unknown_events": pa.list_(pa.string()),
    "fallback": pa.bool_(),
    "suggestions": pa.list_(pa.string()),
}


def predict_file(
    model: storage.PathLike, requests: storage.PathLike, out: storage.PathLike, k: int | None, device: str
) -> int:
    """Returns the number of replies."""
    source, target = storage.reach(requests), storage.reach(out)
    if k is not None and not 1 <= k <= MAX_K:
        raise SessionRankError(f"k must be from 1 to {MAX_K}")
    if not source.is_file():
        raise SessionRankError(f"{source}: no such file")
    if target.is_dir() or str(target) == str(source) or _is_link_to(target, source):
        raise SessionRankError(f"{target} is {'a folder' if target.is_dir() else 'the input'}; choose another --out")
    require_free(target)
    loaded: Model[Any] = load(model, device)
    batches = _answers(loaded, source, k, may_use_ray=device == "cpu")
    with storage.publishing(target) as draft:
        return _write_parquet(draft, batches) if target.suffix.lower() == ".parquet" else _write_lines(draft, batches)


def _is_link_to(target: Path, source: Path) -> bool:
    return not (storage.is_remote(target) or storage.is_remote(source)) and target.exists() and target.samefile(source)


def _answers(model: Model[Any], source: Path, k: int | None, may_use_ray: bool) -> Iterator[list[Reply]]:
    """The first requests show how long the rest would take here."""
    lines, answer = read_requests(source), partial(_answer, source=source, k=k)
    yield answer(model, list(islice(lines, FIRST_BATCH)))  # pays for what is loaded on first use
    started, timed = time.perf_counter(), list(islice(lines, 4 * FIRST_BATCH))
    replies = answer(model, timed)
    rate = max(len(timed), 1) / (time.perf_counter() - started)
    yield replies
    ahead = list(_within(lines, WINDOW_BYTES))
    if len(ahead) < rate * LOCAL_SECONDS or not may_use_ray:
        yield from _in_threads(partial(answer, model), _batches(chain(ahead, lines), min(int(rate / 4) + 1, BATCH)))
        return
    from sessionrank.runtime.datasets import Pieces
    from sessionrank.runtime.session import ray_session

    plugin = plugins.plugin_for(model.folder.manifest)
    with ray_session(may_join=storage.is_remote(model.folder.path)):
        while ahead:
            pieces = Pieces.of(_batches(ahead, int(rate * PIECE_SECONDS) + 1))
            yield from pieces.map(partial(_answer_on_worker, folder=model.folder, plugin=plugin, source=source, k=k))
            ahead = list(_within(lines, WINDOW_BYTES))


def _in_threads(
    answer: Callable[[list[RawRequest]], list[Reply]], batches: Iterator[list[RawRequest]]
) -> Iterator[list[Reply]]:
    """A batch on each core. Torch's own threads would leave all but one idle outside its products."""
    import torch

    from sessionrank_models.devices import use_threads

    cores = torch.get_num_threads()
    threads, pending = min(cores, MAX_THREADS), deque[Future[list[Reply]]]()
    try:
        with ThreadPoolExecutor(threads, initializer=use_threads, initargs=(cores // threads,)) as pool:
            for batch in batches:
                pending.append(pool.submit(answer, batch))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            yield from (task.result() for task in pending)
    finally:
        torch.set_num_threads(cores)


_worker_models: dict[str, Model[Any]] = {}


def _answer_on_worker(
    lines: list[RawRequest], folder: ModelFolder, plugin: plugins.Plugin | None, source: Path, k: int | None
) -> list[Reply]:
    """Ray uses a process for many pieces, and it keeps the model that it loaded last."""
    if folder.version not in _worker_models:
        _worker_models.clear()
        if plugin:
            plugins.load(plugin)
        _worker_models[folder.version] = model_type(folder.task)(folder)
    return [
        reply for batch in _batches(lines, BATCH) for reply in _answer(_worker_models[folder.version], batch, source, k)
    ]


def _answer(model: Model[Any], lines: list[RawRequest], source: Path, k: int | None) -> list[Reply]:
    requests = []
    for place, raw in lines:
        try:
            if len(raw) > MAX_REQUEST_BYTES:
                raise SessionRankError(f"a request may have at most {MAX_REQUEST_BYTES:,} bytes")
            requests.append(request := model.parse(raw))
        except SessionRankError as error:
            raise SessionRankError(f"{source}, {place}: {error}") from None
        request.k = request.k or k
    return model.answer(requests) if requests else []


def _batches(lines: Iterable[RawRequest], size: int) -> Iterator[list[RawRequest]]:
    lines = iter(lines)
    return iter(lambda: list(islice(lines, size)), [])


def _within(lines: Iterator[RawRequest], size: int) -> Iterator[RawRequest]:
    for line in lines:
        yield line
        if (size := size - 200 - len(line[1] if isinstance(line[1], bytes) else repr(line[1]))) < 0:
            return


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
