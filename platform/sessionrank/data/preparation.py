"""Splitting a job's logs, and taking the vocabulary and the index from the parts that may decide them."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from sessionrank import storage
from sessionrank.config.recommend import ClickData
from sessionrank.data.items.encoding import ENCODING, EncodedItems
from sessionrank.data.items.table import ItemTable, known_share, overlaid, read_items
from sessionrank.data.logs import Log
from sessionrank.data.parts import Part, check_training_part, plan_logs, plan_parts, whole_part
from sessionrank.data.prepared import Period, PreparedClicks, read_signals, read_vocabulary, write_catalogue
from sessionrank.data.splitting import Sessions, read_sessions, with_history, write_shards
from sessionrank.data.tables.messages import show, show_all
from sessionrank.data.vocabulary import Vocabulary
from sessionrank.errors import SessionRankError
from sessionrank_models.arrays import Ragged
from sessionrank_models.recommend.marks import MAX_EVENT_TYPES, Signals
from sessionrank_models.recommend.prefixes import MAX_CLICKS

LEAST_IN_TABLE = 0.05
"""An item table with a smaller share of the log's items has other ids."""
STEPS_WITHOUT_REPEAT = 1000
"""So many clicks must pass without a return to an item, before the log is taken to have none."""


def prepare(data: ClickData, earlier: Path | None, folder: Path) -> None:
    """Write the job's sessions into `folder`. The items, tags and event types of an `earlier` model come first."""
    items = (
        EncodedItems.read(earlier, read_vocabulary(earlier).ids) if earlier and (earlier / ENCODING).exists() else None
    )
    table = read_items(data, items.layout if items else None) if data.items else None
    logs = plan_logs(data)
    read = _read(logs, data, strict=True)
    outlines = {name: sessions.outline for name, sessions in read.items()}
    summary = _write(logs, read, plan_parts(data, outlines, all(log.has_clock for log in logs.values())), data, folder)
    prepared = PreparedClicks(folder)
    shards = prepared.shards("train")
    check_training_part(data, sum(shard.examples for shard in shards), sum(shard.late_events for shard in shards))
    if table:
        share = _check_overlap(table, Vocabulary.empty().plus(prepared.items("train")).ids, data)
        items = EncodedItems.of(
            overlaid(table, items.ids, items.columns) if items else table, data.text_encoder, items, folder
        )
        about = table.summary | {"log_items_in_it": share, "text_encoder": items.encoding.encoder}
        storage.write_json(folder / "summary.json", summary | {"item_table": about})
    _write_catalogues(prepared, data, items, earlier)


def prepare_test(data: ClickData, folder: Path) -> PreparedClicks:
    """All of `data.path` as a test part."""
    logs = {"test": plan_logs(data)["train"]}
    read = _read(logs, data, strict=False)
    _write(logs, read, {"test": [whole_part("test", read["test"].outline, data)]}, data, folder)
    return PreparedClicks(folder)


def _read(logs: dict[str, Log], data: ClickData, strict: bool) -> dict[str, Sessions]:
    """If `strict`, the first log must have every event type that the job names."""
    typed = any(log.files[0].roles.event for log in logs.values())
    read = [read_sessions(log, strict and name == "train", typed) for name, log in logs.items()]
    types = list(dict.fromkeys(name.lower() for name, _ in read[0].tally.types.most_common()))
    if strict and (absent := [name for name in data.event_weights if name not in types]):
        known = f"has only {show_all(types)}" if types else "has no event types; set data.columns.event"
        raise SessionRankError(f"data.event_weights names {show(absent[0])}, but {data.path} {known}")
    if data.history == "user":
        read = [with_history(read[: at + 1]) for at in range(len(read))]
    return dict(zip(logs, read, strict=True))


def _write(
    logs: dict[str, Log], read: dict[str, Sessions], parts: dict[str, list[Part]], data: ClickData, folder: Path
) -> dict[str, Any]:
    summary: dict[str, Any] = {"has_clock": all(log.has_clock for log in logs.values()), "logs": {}, "shards": []}
    summary["leaves_one_out"] = data.split == "leave-one-out"
    wanted = data.history == "user" or any(log.files[0].roles.event for log in logs.values())
    dated = all(log.clock and log.clock.dated for log in logs.values())
    summary["timed"] = dated and (wanted if data.use_times == "auto" else data.use_times)
    for name, sessions in read.items():
        shards, left_out = write_shards(sessions, parts[name], folder, summary["timed"])
        summary["shards"] += map(asdict, shards)
        summary["logs"][name] = {
            "format": logs[name].format,
            "columns": logs[name].columns,
            "events": sessions.tally.events,
            "skipped": dict(sessions.tally.skipped + left_out),
        }
    storage.write_json(folder / "summary.json", summary)
    return summary


def _check_overlap(table: ItemTable, clicked: pa.Array, data: ClickData) -> float:
    if (share := known_share(table.ids, clicked)) < LEAST_IN_TABLE:
        raise SessionRankError(
            f"{data.items} has {share:.0%} of the log's items: its ids are like {show(table.ids[0].as_py())} and the "
            f"log's like {show(clicked[0].as_py())}; set data.item_columns.id"
        )
    return share


def _write_catalogues(
    prepared: PreparedClicks, data: ClickData, items: EncodedItems | None, earlier: Path | None
) -> None:
    vocabulary, signals = read_vocabulary(earlier) if earlier else Vocabulary.empty(), None
    for period in get_args(Period):
        seen = Vocabulary.empty().plus(prepared.items(period))
        vocabulary = vocabulary.grown(seen, data.min_item_count, items.ids if items else None)
        if len(vocabulary) < 2:
            raise SessionRankError(
                f"{data.path}: fewer than two items are left to train on (data.min_item_count={data.min_item_count})"
            )
        sessions = _latest_sessions(prepared, period, vocabulary, data.index_sessions)
        signals = signals or _signals(prepared, data, sessions, read_signals(earlier) if earlier else Signals())
        write_catalogue(prepared.path / period, vocabulary, sessions, signals)
        if items:
            items.write(prepared.path / period, vocabulary.ids)


def _signals(prepared: PreparedClicks, data: ClickData, sessions: Ragged, earlier: Signals) -> Signals:
    """Types that have a weight come first, and then the most common."""
    counts = sum((Counter(shard.events) for shard in prepared.shards("train")), Counter[str]())
    common = sorted(counts, key=lambda name: (name not in data.event_weights, -counts[name], name))
    events = tuple(dict.fromkeys([*earlier.events, *common, *data.event_weights]))[:MAX_EVENT_TYPES]
    use_events, use_history = data.use_events and len(events) > 1, data.history == "user"
    use_times = prepared.summary["timed"] and (data.use_times is True or use_events or use_history)
    samples = sessions.take(np.arange(min(len(sessions), 1000))), sessions  # the first is quick, and mostly enough
    repeats = len(sessions.values) - len(sessions) < STEPS_WITHOUT_REPEAT or any(
        len(some.distinct().values) < len(some.values) for some in samples
    )
    return Signals(events=events, use_events=use_events, use_times=use_times, use_history=use_history, repeats=repeats)


def _latest_sessions(prepared: PreparedClicks, period: Period, vocabulary: Vocabulary, count: int) -> Ragged:
    latest: list[pa.Table] = []
    for shard in reversed(prepared.learnt(period)):
        if count > 0:
            latest.insert(0, prepared.sessions(shard).select(["items"]).slice(max(shard.sessions - count, 0)))
            count -= shard.sessions
    sessions = vocabulary.encode(pa.concat_tables(latest)["items"])
    return sessions.keep(sessions.values >= 0).take(np.arange(len(sessions)), MAX_CLICKS)
