"""Reading a job's logs and its item table, and splitting the logs."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa

from sessionrank import storage
from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.config.recommend import ClickData
from sessionrank.data.catalogues import holds_indexed, write_catalogues
from sessionrank.data.items.encoding import ENCODING, EncodedItems
from sessionrank.data.items.table import ItemTable, known_share, overlaid, read_items
from sessionrank.data.logs import Log
from sessionrank.data.parts import Part, check_training_part, plan_later_parts, plan_logs, plan_parts, whole_part
from sessionrank.data.prepared import PreparedClicks, read_signals, read_vocabulary
from sessionrank.data.splitting import Sessions, read_sessions, with_history, write_shards
from sessionrank.data.tables.messages import show, show_all
from sessionrank.data.vocabulary import Vocabulary
from sessionrank.errors import SessionRankError

LEAST_IN_TABLE = 0.05
"""An item table with a smaller share of the log's items has other ids."""


def prepare(data: ClickData, model: ModelFolder | None, folder: Path) -> None:
    """Write the job's sessions into `folder`. The items, tags and event types of an earlier `model` come first.

    If the log goes on past that model's end, only its later sessions are kept, and they join the model's own.
    """
    earlier, since = (model.path, model.manifest["trained_until"]) if model else (None, None)
    items = (
        EncodedItems.read(earlier, read_vocabulary(earlier).ids) if earlier and (earlier / ENCODING).exists() else None
    )
    table = read_items(data, items.layout if items else None) if data.items else None
    logs = plan_logs(data)
    named = {name.strip().lower() for name in (*(data.events or ()), *data.event_weights)}
    read = _read(logs, data, strict=not (earlier and named <= {*read_signals(earlier).events}))
    outlines = {name: sessions.outline for name, sessions in read.items()}
    has_clock = all(log.has_clock for log in logs.values())
    by_time = has_clock and since is not None and data.split == "time"
    later = plan_later_parts(data, outlines, since) if by_time and since is not None else None
    summary = _write(logs, read, later or plan_parts(data, outlines, has_clock), data, folder)
    prepared = PreparedClicks(folder)
    is_unseen = earlier and not by_time and data.split == "time" and not holds_indexed(prepared, earlier)
    summary["continues"] = bool(later or is_unseen)
    shards = prepared.shards("train")
    check_training_part(data, sum(shard.examples for shard in shards), sum(shard.late_events for shard in shards))
    if table:
        share = _check_overlap(table, Vocabulary.empty().plus(prepared.items("train")).ids, data)
        items = EncodedItems.of(
            overlaid(table, items.ids, items.columns) if items else table, data.text_encoder, items, folder
        )
        summary["item_table"] = table.summary | {"log_items_in_it": share, "text_encoder": items.encoding.encoder}
    storage.write_json(folder / "summary.json", summary)
    write_catalogues(PreparedClicks(folder), data, items, earlier)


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
