"""From a log to shards of sessions in time order, with Ray Data.

The driver sees a bounded sample of the sessions' start times, and a line for each file, bucket and shard. Rows
cross each shuffle in parcels, a few for each block, since Ray Data sorts whatever it groups.
"""

import math
import os
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank import storage
from sessionrank.data.cleaning import Cleaner, Tally
from sessionrank.data.history import with_earlier
from sessionrank.data.logs import EVENT_SCHEMA, Log, LogFile
from sessionrank.data.logs.events import MAX_EVENT_TYPES
from sessionrank.data.parts import (
    LATE,
    LEARNT,
    NO_EXAMPLE,
    Outline,
    Part,
    examples_of,
    keys_of,
    no_examples,
    with_examples,
    with_visitors,
)
from sessionrank.data.prepared import ClickShard
from sessionrank.data.tables.streams import PACKING
from sessionrank.data.vocabulary import Vocabulary
from sessionrank.errors import user_error
from sessionrank.runtime.datasets import Pieces, Tables, cpus
from sessionrank_models.arrays import Array, offsets_of

BUCKET_BYTES = 32 << 20
"""Sessions are built in buckets that each hold about this much of the input files."""
PIECE_BYTES = 64 << 20
"""A larger file is read by several tasks."""
LEAST_BLOCK_BYTES = 8 << 20
"""A shuffle has a task for each block, and parcels are so compact that Ray's usual size would leave cores idle."""
SLICE_BYTES = 256 << 10
"""A shuffle of n blocks cuts each into n slices, and Ray keeps any object under 100 KB in the driver's memory."""
SAMPLED_SESSIONS = 2_000_000
"""About how many sessions, of five events each, the driver sees."""
SHARD_EXAMPLES = 250_000
HISTORY_BUCKETS = 4
"""A session with its earlier clicks is larger, so there are this many times the buckets."""
_PARCELS = pa.schema({"key": pa.int64(), "rows": pa.large_binary(), "counts": pa.binary()})
"""A parcel has the rows of one key, or the pickled counts of the task that made it, or both."""
_UNUSED = {"user": "", "event": "", "order": 0}
"""What an event has in a role without a column. Parcels leave those out."""
_LZ4 = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


@dataclass(frozen=True)
class Sessions:
    parcels: Tables
    """A log's sessions."""
    outline: Outline
    tally: Tally
    buckets: int


def stored_sizes(files: Iterable[storage.PathLike]) -> dict[str, int]:
    return {path: storage.path_of(path).stat().st_size for path in {os.fspath(file) for file in files}}


def bucket_count(unpacked_bytes: int) -> int:
    return max(cpus(), unpacked_bytes // BUCKET_BYTES)


def block_bytes(unpacked_bytes: int) -> int:
    return max(LEAST_BLOCK_BYTES, math.isqrt(unpacked_bytes * SLICE_BYTES))


def with_buckets(rows: pa.Table, buckets: int) -> pa.Table:
    """Adds a `bucket` that depends on the `session` alone."""
    keys = rows["session"].combine_chunks().dictionary_encode()
    hashes = pd.util.hash_array(keys.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    return rows.append_column("bucket", pa.array((hashes % buckets).astype(np.int32)[keys.indices.to_numpy()]))


def read_sessions(log: Log, every_type: bool, typed: bool) -> Sessions:
    """`every_type` is whether the log must have all of `data.events`, and `typed` whether types are kept."""
    packing = PACKING if log.format == "parquet" or log.files[0].source.file.is_packed() else 1
    sizes = stored_sizes(file.path for file in log.files)
    unpacked = packing * sum(sizes.values())
    buckets, block = bucket_count(unpacked), block_bytes(unpacked)
    pieces = [piece for file in log.files for piece in file.pieces(packing * sizes[file.path] // PIECE_BYTES)]
    try:
        events = _read_files(pieces, buckets, block)
    except Exception as error:
        if len(pieces) == len(log.files) or not user_error(error):
            raise
        events = _read_files(log.files, buckets, block)  # a cut fell inside a record, or the fault needs its true row
    tally = sum(_counts(events), Tally())
    tally.check_events(log, every_type)
    every = -(-tally.events // (5 * SAMPLED_SESSIONS))
    build = partial(_build_sessions, cleaner=Cleaner.of(log, tally, typed), every=every)
    parcels = events.map_groups("key", build).materialize()
    built = list(_counts(parcels))
    tally.leave_out(sum((left_out for left_out, _, _ in built), Counter()))
    tally.check_loss(log)
    tally.skipped += Counter({NO_EXAMPLE: sum(unused for _, unused, _ in built)})
    if not len(lines := pa.concat_tables(lines for _, _, lines in built)):
        raise no_examples(log.path)
    return Sessions(parcels, Outline.of(lines, every), tally, buckets)


def with_history(logs: Sequence[Sessions]) -> Sessions:
    """The last log's sessions, each with its user's earlier clicks from all the logs."""
    buckets = HISTORY_BUCKETS * sum(log.buckets for log in logs)
    first, *others = (log.parcels.flat_map(partial(_by_user, log=at, buckets=buckets)) for at, log in enumerate(logs))
    parcels = first.union(others).map_groups("key", partial(_add_earlier, log=len(logs) - 1))
    return replace(logs[-1], parcels=parcels.materialize())


def write_shards(
    sessions: Sessions, parts: Sequence[Part], folder: Path, timed: bool
) -> tuple[list[ClickShard], Counter[str]]:
    """Write `NAME.arrow` and `NAME.items.arrow` for each shard, and count the clicks that the parts leave out.

    The parts must cover the outline in order, or each cover all of it. Only `timed` shards keep their clicks' times.
    """
    plan: list[list[tuple[Part, str]]] = []
    firsts, before = [], offsets_of(sessions.outline.examples)
    for span, alike in groupby(parts, lambda part: [part.first, part.stop]):
        (low, high), sharing = before[span], list(alike)
        count = max(-(-(high - low) // SHARD_EXAMPLES), min((high - low) // 2000, 4), 1)
        for number, (first, _) in enumerate(
            pairwise(np.unique(np.searchsorted(before, np.linspace(low, high, count + 1))))
        ):
            plan.append([(part, f"{part.name}-{number:05}") for part in sharing])
            firsts.append(first)
    assign = partial(_assign, firsts=sessions.outline.keys[firsts[1:]])
    write = partial(_write_shard, plan=plan, folder=folder, timed=timed)
    shards = sessions.parcels.flat_map(assign).map_groups("key", write)
    rows = sorted(pa.concat_tables(shards).to_pylist(), key=lambda row: row["key"])
    written = [each for row in rows for each in pickle.loads(row["counts"])]
    return [shard for shard, _ in written if shard], sum((left_out for _, left_out in written), Counter())


def _parcel(key: int, rows: pa.Table | None, counts: object = None) -> pa.Table:
    sink = pa.BufferOutputStream()
    if rows is not None:
        with pa.ipc.new_stream(sink, rows.schema, options=_LZ4) as writer:
            writer.write_table(rows)
    return pa.table([[key], [sink.getvalue().to_pybytes()], [counts and pickle.dumps(counts)]], schema=_PARCELS)


def _parcels(rows: pa.Table, keys: Array) -> pa.Table:
    order = np.argsort(keys, kind="stable")
    rows, (found, starts) = rows.take(order), np.unique(keys[order], return_index=True)
    parcels = (
        _parcel(key, rows[start:stop]) for key, (start, stop) in zip(found, pairwise([*starts, len(rows)]), strict=True)
    )
    return pa.concat_tables([_PARCELS.empty_table(), *parcels])


def _rows(parcels: pa.Table) -> list[pa.Table]:
    return [pa.ipc.open_stream(data).read_all() for rows in parcels["rows"] if len(data := rows.as_buffer())]


def _counts(parcels: Tables) -> Iterator[Any]:
    for batch in parcels.select(["counts"]):
        yield from map(pickle.loads, batch["counts"].drop_null().to_pylist())


def _read_files(files: Sequence[LogFile], buckets: int, block: int) -> Tables:
    return Pieces.of(files, block).tables(partial(_read_file, buckets=buckets)).materialize()


def _read_file(file: LogFile, buckets: int) -> Iterator[pa.Table]:
    """One block is packed while the next is read."""

    def packed(events: pa.Table) -> pa.Table:
        used = events.drop_columns([role for role in _UNUSED if not getattr(file.roles, role)])
        return _parcels(used, with_buckets(events, buckets)["bucket"].to_numpy())

    tally, pending = Tally(), list[Future[pa.Table]]()
    with ThreadPoolExecutor(1) as thread:
        for events in tally.read(file):
            yield from (parcels.result() for parcels in pending)
            pending = [thread.submit(packed, events)]
    yield from (parcels.result() for parcels in pending)
    yield _parcel(0, None, tally)


def _with_unused(events: pa.Table) -> pa.Table:
    given = dict(zip(events.column_names, events.columns, strict=True))
    unused = {name: pa.repeat(value, len(events)) for name, value in _UNUSED.items() if name not in given}
    return pa.table(given | unused, schema=EVENT_SCHEMA)


def _build_sessions(parcels: pa.Table, cleaner: Cleaner, every: int) -> pa.Table:
    events = pa.concat_tables([EVENT_SCHEMA.empty_table(), *map(_with_unused, _rows(parcels))])
    sessions, left_out = cleaner.sessions(events)
    lines, unused = with_examples(sessions := with_visitors(sessions))
    lines = lines.select(["start", "row", "examples", "visitor"])
    return _parcel(
        0, sessions, (left_out, unused, lines.filter(pd.util.hash_array(lines["row"].to_numpy()) % every == 0))
    )


def _by_user(parcels: pa.Table, log: int, buckets: int) -> Iterator[pa.Table]:
    for sessions in _rows(parcels):
        numbered = sessions.append_column("log", pa.array(np.full(len(sessions), log)))
        yield _parcels(numbered, sessions["visitor"].to_numpy() % buckets)


def _add_earlier(parcels: pa.Table, log: int) -> pa.Table:
    sessions = with_earlier(pa.concat_tables(_rows(parcels)))
    return _parcel(0, sessions.filter(pc.equal(sessions["log"], log)))


def _assign(parcels: pa.Table, firsts: Array) -> Iterator[pa.Table]:
    for sessions, _ in map(with_examples, _rows(parcels)):
        yield _parcels(sessions, np.searchsorted(firsts, keys_of(sessions), side="right"))


def _write_shard(parcels: pa.Table, plan: Sequence[Sequence[tuple[Part, str]]], folder: Path, timed: bool) -> pa.Table:
    number, written = parcels["key"][0].as_py(), list[tuple[ClickShard | None, Counter[str]]]()
    sessions = pa.concat_tables(_rows(parcels)).sort_by([("start", "ascending"), ("row", "ascending")])
    for part, name in plan[number]:
        if part.name == LEARNT:
            written.append((None, Counter({LEARNT: len(pc.list_flatten(sessions["items"]))})))
            continue
        shard, left_out = part.of(sessions)
        kept = [column for column in shard.column_names if timed or not column.endswith("times")]
        storage.write_table(folder / f"{name}.arrow", shard.select(kept))
        items = Vocabulary.of_clicks(pc.list_flatten(shard["items"]).combine_chunks())
        storage.write_table(folder / f"{name}.items.arrow", items.to_table())
        last_time = int(pc.list_flatten(shard["times"]).to_numpy().max(initial=np.iinfo(np.int64).min))
        examples, first_time = int(examples_of(shard).sum()), shard["start"][0].as_py()
        types = pc.list_flatten(shard["events"]).value_counts().to_pylist() if "events" in kept else []
        events = Counter({each["values"]: each["counts"] for each in types if each["values"]})
        summary = ClickShard(
            part.name, name, len(shard), examples, left_out[LATE], first_time, last_time,
            dict(events.most_common(MAX_EVENT_TYPES)),
        )  # fmt: skip
        written.append((summary, left_out))
    return _parcel(number, None, written)
