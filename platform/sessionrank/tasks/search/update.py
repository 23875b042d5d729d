"""A search model with new and changed documents, without training."""

from collections.abc import Sequence
from functools import partial
from itertools import batched, islice
from pathlib import Path
from typing import Any

import numpy as np

from sessionrank import storage
from sessionrank.artifacts.model_folder import ModelFolder, writing_revision
from sessionrank.config.items import ItemOptions
from sessionrank.data.search.documents import DOCUMENTS, ROLES
from sessionrank.runtime.datasets import Pieces
from sessionrank.tasks.search.ranker import VECTORS, SearchRanker
from sessionrank_models.arrays import Array

PIECE_DOCUMENTS = 2000


def write_vectors(ranker: SearchRanker, path: Path) -> None:
    """Of all the documents in the ranker's table, by Ray Data."""
    pieces = Pieces.of(batched((document.content for document in ranker.documents), PIECE_DOCUMENTS))
    storage.write_arrays(path, {"vectors": np.concatenate(list(pieces.map(partial(_embedded, ranker))))})


def write_updated(model: ModelFolder, options: ItemOptions, out: Path) -> dict[str, Any]:
    """Returns what changed. Only new and changed text is embedded."""
    ranker = SearchRanker.open(model)
    documents, table = (earlier := ranker.documents).revised(options)
    with writing_revision(model, out, {}, without={DOCUMENTS, ROLES, VECTORS}) as draft:
        documents.write(draft)
        if ranker.retriever:
            stored = [ranker.stored_vector(document) for document in islice(documents, len(table.ids))]
            new = [document.content for document, vector in zip(documents, stored, strict=False) if vector is None]
            embedded = iter(ranker.sentence_encoder.vectors(new) if new else ())
            vectors = [next(embedded) if vector is None else vector for vector in stored]
            vectors += [ranker.table_vectors[earlier.rows[name]] for name in islice(documents.rows, len(stored), None)]
            storage.write_arrays(draft / VECTORS, {"vectors": np.array(vectors)})
    added = len(documents) - len(earlier)
    return {"added": added, "changed": len(table.ids) - added, "skipped": table.summary["skipped"]}


def _embedded(ranker: SearchRanker, texts: Sequence[str]) -> Array:
    return ranker.sentence_encoder.vectors(texts)
