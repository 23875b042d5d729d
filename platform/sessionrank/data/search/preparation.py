"""From search logs to shards of graded sessions, with Ray Data. The driver sees one line a session."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank import storage
from sessionrank.config.search import SearchData
from sessionrank.data.items.table import read_items
from sessionrank.data.search import splitting
from sessionrank.data.search.documents import Documents
from sessionrank.data.search.files import FLAT, SearchLog, plan_search_log
from sessionrank.data.search.impressions import sessions_of
from sessionrank.data.search.prepared import PreparedSearches, write_statistics
from sessionrank.data.search.qrels import KEYS, Qrels, read_qrels
from sessionrank.data.search.records import Session
from sessionrank.data.splitting import bucket_count, stored_sizes, with_buckets
from sessionrank.errors import SessionRankError
from sessionrank.runtime.datasets import Pieces, Tables
from sessionrank_models.arrays import Array
from sessionrank_models.search.terms import Statistics

SHARD_QUERIES = 1000
_OUTLINE = {"row": pa.int64(), "start": pa.float64(), "topic": pa.string(), "queries": pa.int64()}
_SCHEMA = pa.schema(
    _OUTLINE | {f"by {key}": pa.int64() for key in KEYS} | {"skipped": pa.string(), "json": pa.large_string()}
)


@dataclass(frozen=True)
class _Read:
    log: SearchLog
    dataset: Tables
    outline: splitting.Outline
    qrels: Qrels
    qrels_by: str | None
    skipped: Counter[str]


def prepare_test(data: SearchData, folder: Path, model: Path | None = None) -> PreparedSearches:
    """All of `data.path` as a test part. Results that are given by id get their text from the `model`."""
    read = {"test": _read(data.path, data)}
    parts = {"test": np.full(len(read["test"].outline.rows), "test")}
    _write(read, parts, _by_topic(data, read["test"]), {}, folder, model, {})
    return PreparedSearches(folder)


def prepare(data: SearchData, folder: Path) -> None:
    """Write the job's sessions into `folder`."""
    paths = {"train": data.path, "validation": data.validation_path, "test": data.test_path}
    read = {name: _read(path, data) for name, path in paths.items() if path}
    main, by_topic = read["train"].outline, _by_topic(data, read["train"])
    unit, too_few = splitting.units(main, by_topic), f"{data.path} has too few {'topics' if by_topic else 'sessions'}"
    parts = {name: np.full(len(log.outline.rows), name) for name, log in read.items()}
    until: dict[str, float] = {}
    if data.folds:
        parts["train"] = np.char.add("fold-", (splitting.folds(unit, data.folds, too_few) + 1).astype(str))
    else:
        total = main.queries.sum()
        wanted = {"test": total * data.test_fraction}
        wanted["validation"] = min(total * data.validation_fraction, data.validation_limit)
        wanted = {name: count for name, count in wanted.items() if count and name not in read}
        parts["train"] = splitting.held_back(unit, main.queries, wanted, too_few)
        if not by_topic:
            until = _ends({"train": read["train"]} if data.split == "given" else read, parts)
    notes = {}
    if data.items:
        Documents.of(table := read_items(data)).write(folder)
        notes["item_table"] = table.summary
    _write(read, parts, by_topic, until, folder, folder, notes)


def _ends(read: Mapping[str, _Read], parts: Mapping[str, Array]) -> dict[str, float]:
    """Each part ends where a later one begins, whether that was cut from the log or given."""
    starts = {
        part: log.outline.starts[parts[name] == part]
        for name, log in read.items()
        if log.outline.starts is not None
        for part in set(parts[name].tolist())
    }
    ends, end = {}, np.inf
    for part in (part for part in ("test", "validation", "train") if part in starts):
        if (late := starts[part] > end).mean() > 0.5:
            raise SessionRankError(
                f"{late.sum():,} of the {len(late):,} {part} sessions begin after the first that is held out from "
                "them; a given validation or test set must follow the training data in time, or set data.split=given"
            )
        ends[part], end = end, min(end, float(starts[part][0]))
    return ends


def _by_topic(data: SearchData, read: _Read) -> bool:
    if data.split == "topic" and read.outline.topics is None:
        raise SessionRankError(f"{read.log.path}: data.split=topic needs a topic for every session")
    return data.split != "time" and read.outline.topics is not None


def _read(path: str, data: SearchData) -> _Read:
    log = plan_search_log(path, data)
    qrels, files = read_qrels(log.qrels), Pieces.of(range(len(log.files)))
    if log.format == FLAT:
        buckets = bucket_count(sum(stored_sizes(log.files).values()))
        dataset = files.tables(lambda number: (with_buckets(rows, buckets) for rows in log.impressions(number)))
        if (dataset := dataset.materialize()).count():
            dataset = dataset.map_groups("bucket", lambda rows: _table(sessions_of(rows, path), qrels))
    else:
        dataset = files.tables(lambda number: _tables(log.sessions_in(number), qrels))
    if not (dataset := dataset.materialize()).count():
        raise SessionRankError(f"{path} holds no search session")
    lines = pa.concat_tables(dataset.select(_SCHEMA.names[:-1]))
    if 0 < lines["start"].null_count < len(lines):
        raise SessionRankError(f"{path}: {lines['start'].null_count:,} sessions have no time, and the others have one")
    lines = lines.sort_by([("start", "ascending"), ("row", "ascending")])
    matches = {key: pc.sum(lines[f"by {key}"]).as_py() or 0 for key in KEYS}
    by = max(matches, key=matches.__getitem__) if any(matches.values()) else None
    if log.qrels and not by and path == (data.test_path or data.path):
        raise SessionRankError(f"{log.qrels[0]} judges no result of {path}, by query id, query text, topic or session")
    whole = {name: None if lines[name].null_count else lines[name].to_numpy() for name in ("start", "topic")}
    outline = splitting.Outline(lines["row"].to_numpy(), whole["start"], whole["topic"], lines["queries"].to_numpy())
    skipped = sum((Counter(json.loads(counts)) for counts in lines["skipped"].drop_null().to_pylist()), Counter[str]())
    return _Read(log, dataset, outline, qrels, by, skipped)


def _tables(sessions: Iterator[tuple[int, Session]], qrels: Qrels) -> Iterator[pa.Table]:
    while some := list(islice(sessions, SHARD_QUERIES)):
        yield _table(some, qrels)


def _table(sessions: Iterable[tuple[int, Session]], qrels: Qrels) -> pa.Table:
    rows = [
        {
            "row": row,
            "start": session.start and session.start.timestamp(),
            "topic": session.topic,
            "queries": len(session.queries),
            "skipped": json.dumps(session.skipped) if session.skipped else None,
            "json": session.model_dump_json(exclude_defaults=True),
            **{f"by {key}": count for key, count in qrels.matches(session).items()},
        }
        for row, session in sessions
        if session.queries
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _write(
    read: Mapping[str, _Read], parts: Mapping[str, Array], by_topic: bool, until: Mapping[str, float], folder: Path,
    documents: Path | None, notes: Mapping[str, Any],
) -> None:  # fmt: skip
    """`parts` names the part of each session of each log. A part's queries after its `until` are dropped."""
    shards: list[dict[str, Any]] = []
    for name, log in read.items():
        plan: list[str] = []
        numbers, order = np.zeros(len(parts[name]), np.int64), np.argsort(log.outline.rows)
        for part in dict.fromkeys(parts[name].tolist()):
            own = parts[name] == part
            places = np.unique(np.cumsum(log.outline.queries[own]) // SHARD_QUERIES, return_inverse=True)[1]
            numbers[own] = len(plan) + places
            plan += [part] * (places[-1] + 1)
        assign = partial(_assign, rows=log.outline.rows[order], numbers=numbers[order])
        write = partial(
            _write_shard, plan=plan, qrels=log.qrels, by=log.qrels_by, by_topic=by_topic, until=until, folder=folder,
            documents=documents,
        )  # fmt: skip
        summaries = pa.concat_tables(log.dataset.flat_map(assign).map_groups("shard", write))["summary"]
        written = list(map(json.loads, summaries.to_pylist()))
        blank, results = (sum(shard[key] for shard in written) for key in ("blank", "results"))
        if 2 * blank > results:
            raise SessionRankError(
                f"{log.log.path}: {blank:,} of its {results:,} results have no title, text or features, so they would "
                "all tie; give data.items a table that has their ids, or set data.columns.title"
            )
        shards += sorted(written, key=lambda shard: shard["path"])
    logs = {
        name: {"format": log.log.format, "qrels_by": log.qrels_by, "skipped": dict(log.skipped)}
        for name, log in read.items()
    }
    storage.write_json(
        folder / "summary.json", {"logs": logs, "split": "topic" if by_topic else "time", "shards": shards, **notes}
    )


def _assign(sessions: pa.Table, rows: Array, numbers: Array) -> Iterator[pa.Table]:
    yield sessions.append_column("shard", pa.array(numbers[np.searchsorted(rows, sessions["row"].to_numpy())]))


def _write_shard(
    table: pa.Table,
    plan: list[str],
    qrels: Qrels,
    by: str | None,
    by_topic: bool,
    until: Mapping[str, float],
    folder: Path,
    documents: Path | None,
) -> pa.Table:
    number, table = table["shard"][0].as_py(), table.sort_by([("start", "ascending"), ("row", "ascending")])
    part, sessions = plan[number], [Session.model_validate_json(text) for text in table["json"].to_pylist()]
    path, end = folder / f"{part}-{number:05}.arrow", until.get(part, np.inf)
    digests = [storage.digest([s.session, [(q.query, [r.id for r in q.results]) for q in s.queries]]) for s in sessions]
    for session in sessions:
        session.queries = [
            query for query in session.queries if not (at := query.time or session.start) or at.timestamp() <= end
        ]
        if by:
            qrels.apply(session, by)
    queries, table_of_documents = (
        [query for session in sessions for query in session.queries],
        Documents.read(documents),
    )
    results = [result for query in queries for result in query.results]
    for result in results if len(table_of_documents) else ():
        filled = table_of_documents.filled(result.document())
        result.title, result.text, result.features = filled.title, filled.text, dict(filled.features)
    columns = {
        "group": [
            (by_topic and s.topic) or f"#{row}" for s, row in zip(sessions, table["row"].to_pylist(), strict=True)
        ],
        "moment": pc.coalesce(table["start"], table["row"].cast(pa.float64(), safe=False)),
        "digest": np.array([int(digest, 16) for digest in digests], np.uint64),
        "session": pa.array(
            [session.model_dump_json(exclude_defaults=True) for session in sessions], pa.large_string()
        ),
    }
    storage.write_table(path, pa.table(columns))
    shown = [result.document() for result in results]
    write_statistics(path.with_suffix(".terms.arrow"), Statistics.of(shown, (query.query for query in queries)))
    summary = {
        "path": path.name,
        "part": part,
        "sessions": len(sessions),
        "queries": len(queries),
        "late_queries": pc.sum(table["queries"]).as_py() - len(queries),
        "results": len(shown),
        "blank": sum(document.is_blank for document in shown),
        "features": sorted({name for document in shown for name in document.features}),
        "labelled": {
            "clicks": sum(any(result.clicked for result in query.results) for query in queries),
            "grades": sum(any(result.grade for result in query.results) for query in queries),
        },
    }
    return pa.table({"summary": [json.dumps(summary)]})
