"""What a search model learns from the training part's clicks by counting: propensities, and the click memory."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sessionrank import storage
from sessionrank.config.search import SearchData
from sessionrank.data.search.prepared import SearchShard
from sessionrank.runtime.datasets import Pieces
from sessionrank_models.arrays import Array
from sessionrank_models.search.memory import ClickMemory, pair_keys
from sessionrank_models.search.propensity import Propensities, estimate_propensities

MAX_RESULTS = 10_000_000
"""Only about so many of the latest results that were shown are counted."""


def counted_clicks(shards: Sequence[SearchShard], data: SearchData, path: Path) -> Propensities:
    """The memory goes to `path`, and the propensities beside it. Both are kept for a resume."""
    if not (note := path.with_suffix(".json")).exists():
        later = np.cumsum([0, *(shard.results for shard in shards[:0:-1])])[::-1]
        parts = Pieces.of(shard for shard, count in zip(shards, later, strict=True) if count < MAX_RESULTS).map(_shown)
        keys, moments, places, clicked = map(np.concatenate, zip(*parts, strict=True))
        if data.propensities == "auto":
            found = estimate_propensities(keys, places, clicked)
        elif data.propensities == "none":
            found = Propensities()
        else:
            found = Propensities("given", tuple(chance / max(data.propensities) for chance in data.propensities))
        write_memory(path, ClickMemory.of(keys, moments, clicked, found.at(places)))
        storage.write_json(note, vars(found))
    return Propensities(**storage.read_json(note))


def write_memory(path: Path, memory: ClickMemory) -> None:
    storage.write_arrays(path, vars(memory))


def read_memory(path: Path) -> ClickMemory:
    return ClickMemory(**storage.read_arrays(path))


def _shown(shard: SearchShard) -> tuple[Array, ...]:
    """The key, moment, place and click of each result, of the queries whose clicks were recorded."""
    rows: list[tuple[Array, ...]] = [(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int16), np.empty(0, bool))]
    for _, start, session in shard.read():
        for query in session.queries:
            if any(result.clicked is not None for result in query.results):
                keys = pair_keys(query.query, [result.document() for result in query.results])
                moment = max(query.time.timestamp(), start) if query.time else start
                clicked = np.array([bool(result.clicked) for result in query.results])
                rows.append((keys, np.full(len(keys), moment), np.arange(len(keys), dtype=np.int16), clicked))
    return tuple(map(np.concatenate, zip(*rows, strict=True)))
