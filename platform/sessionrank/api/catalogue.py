"""`update` and `export`: a model's items, in and out."""

from importlib import import_module
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sessionrank import storage
from sessionrank.api.frames import Table, as_file
from sessionrank.artifacts.model_folder import ModelFolder, open_model_folder
from sessionrank.artifacts.run_folder import require_free
from sessionrank.config import settings
from sessionrank.config.items import ItemOptions
from sessionrank.config.job import load_job
from sessionrank.errors import SessionRankError
from sessionrank.tasks.model import DEFAULT_K, MAX_K
from sessionrank.tasks.recommend.model import RecommendModel
from sessionrank.tasks.recommend.requests import SimilarRequest

MAX_PAIRED_ITEMS = 500_000
"""Finding every item's neighbours takes time in the square of their number."""
BATCH = 4096


def update(
    model: storage.PathLike, items: Table | storage.PathLike, out: storage.PathLike, overrides: settings.Overrides = ()
) -> dict[str, Any]:
    """Write the model to `out` with these rows of its item table added or changed. Other rows and columns stay.

    Returns the numbers of items `added` and `changed`, and the rows `skipped` by reason.
    """
    folder, target = _opened(model, "update", "recommend", "search"), _new_folder(out)
    with as_file(items) as file:
        section = folder.manifest["data"] | {"path": str(file), "items": str(storage.reach(file))}
        options = load_job({"task": folder.task, "data": section}, overrides).data
        assert isinstance(options, ItemOptions)
        changes: dict[str, Any] = import_module(f"sessionrank.tasks.{folder.task}.update").write_updated(
            folder, options, target
        )
        return changes


def export(model: storage.PathLike, out: storage.PathLike, k: int = DEFAULT_K) -> Path:
    """Write `embeddings.parquet` and, unless k is 0, each item's k most similar ones as `similar.parquet`."""
    folder, target = _opened(model, "export", "recommend"), _new_folder(out)
    if not 0 <= k <= MAX_K:
        raise SessionRankError(f"k must be from 0 to {MAX_K}")
    if k and folder.manifest["items"] > MAX_PAIRED_ITEMS:
        raise SessionRankError(f"{folder.path} has over {MAX_PAIRED_ITEMS:,} items; export its vectors alone, with k=0")
    embeddings = (loaded := RecommendModel(folder)).embeddings()
    schema = pa.schema({"id": pa.string(), "items": pa.list_(pa.string()), "scores": pa.list_(pa.float32())})
    with storage.publishing(target) as draft:
        draft.mkdir()
        pq.write_table(embeddings, draft / "embeddings.parquet")
        if k:
            with pq.ParquetWriter(draft / "similar.parquet", schema) as writer:
                for batch in embeddings.to_batches(BATCH):
                    requests = [SimilarRequest(id=item, item=item, k=k) for item in batch["id"].to_pylist()]
                    writer.write_table(pa.Table.from_pylist(list(map(dict, loaded.answer(requests))), schema))
    return target


def _opened(model: storage.PathLike, command: str, *tasks: str) -> ModelFolder:
    if (folder := open_model_folder(model)).task not in tasks:
        raise SessionRankError(
            f"{command} needs a {' or '.join(tasks)} model, and {folder.path} is a {folder.task} model"
        )
    return folder


def _new_folder(out: storage.PathLike) -> Path:
    require_free(target := storage.reach(out))
    if storage.files_in(target):
        raise SessionRankError(f"{target} exists already; choose another --out")
    return target
