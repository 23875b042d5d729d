"""How a log is read and what a run would do with it, for a person to check before a job starts."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.config.recommend import ClickData
from sessionrank.data import parts
from sessionrank.data.cleaning import Cleaner, Tally
from sessionrank.data.items.table import known_share, read_items
from sessionrank.data.logs import Log
from sessionrank.data.tables.nesting import lengths
from sessionrank.errors import SessionRankError
from sessionrank_models.offsets import offsets_of, ranges

MAX_EVENTS = 10_000_000
PREVIEW = 5
EVENT_TYPES = 50


def inspect_log(path: str, data: ClickData) -> dict[str, Any]:
    """Counts, columns, first sessions and the split of a log, as plain JSON values.

    It works in memory, so it stops soon after `MAX_EVENTS` events. Then `complete` is false, and there is no `split`.
    """
    data = data.model_copy(update={"path": path})
    logs = parts.plan_logs(data)
    read = {name: _read(log, every_type=name == "train") for name, log in logs.items()}
    log, (sessions, tally, complete) = logs["train"], read["train"]
    clicks, times, source = lengths(sessions["items"]), pc.list_flatten(sessions["times"]), log.files[0].source
    longest = np.argsort(-clicks, kind="stable")[:PREVIEW]
    items, table = pc.list_flatten(sessions["items"]).unique(), read_items(data) if data.items else None
    return {
        "format": log.format,
        "files": len(log.files),
        "columns": log.columns,
        "unused": [name for name in source.names if name not in log.files[0].roles.names],
        "complete": complete,
        "events": tally.events,
        "sessions": len(sessions),
        "items": len(items),
        "types": _types(tally.types),
        "skipped": dict(tally.skipped),
        "duplicates": "left out" if data.drop_duplicates and log.tells_copies else "kept",
        "time": log.clock and {"format": log.clock.format, **_span(log, times)},
        "longest": dict(zip(sessions["session"].take(longest).to_pylist(), clicks[longest].tolist(), strict=True)),
        **({"item_table": table.summary | {"log_items_in_it": known_share(table.ids, items)}} if table else {}),
        "split": _split(data, logs, read, table and table.ids) if all(whole for _, _, whole in read.values()) else None,
        "preview": sessions.select(["session", "items"]).slice(0, PREVIEW).to_pylist(),
    }


def _types(counts: Counter[str]) -> dict[str, int]:
    """Letter case makes no difference, so each goes by its most common spelling."""
    usual, merged = {name.lower(): name for name, _ in reversed(counts.most_common())}, Counter[str]()
    for name, count in counts.items():
        merged[usual[name.lower()]] += count
    return dict(merged.most_common(EVENT_TYPES))


def _read(log: Log, every_type: bool) -> tuple[pa.Table, Tally, bool]:
    tally, blocks, complete = Tally(), [], True
    for block in (block for file in log.files for block in tally.read(file)):
        if not (complete := tally.events - len(block) < MAX_EVENTS):
            tally.events -= len(block)
            break
        blocks.append(block)
    tally.check_events(log, every_type and complete)
    sessions, left_out = Cleaner.of(log, tally).sessions(pa.concat_tables(blocks))
    tally.leave_out(left_out)
    return sessions, tally, complete


def _split(
    data: ClickData, logs: dict[str, Log], read: dict[str, tuple[pa.Table, Tally, bool]], listed: pa.Array | None
) -> dict[str, Any]:
    """Each part's size and dates, what the split leaves out besides, or why a run would stop."""
    usable, found, skipped = {}, {}, Counter[str]()
    try:
        for name, (sessions, tally, _) in read.items():
            tally.check_loss(logs[name])
            usable[name], unused = parts.with_examples(parts.with_visitors(sessions))
            skipped += Counter({parts.NO_EXAMPLE: unused}) + (Counter() if name == "train" else tally.skipped)
            if not len(usable[name]):
                raise parts.no_examples(logs[name].path)
        outlines = {name: parts.Outline.of(sessions) for name, sessions in usable.items()}
        for name, own in parts.plan_parts(data, outlines, all(log.has_clock for log in logs.values())).items():
            for part in own:
                found[part.name], left_out = part.of(usable[name][part.first : part.stop])
                skipped += left_out
                if part.name == "train":
                    parts.check_training_part(data, parts.examples_of(found["train"]).sum(), left_out[parts.LATE])
    except SessionRankError as error:
        return {"refused": str(error)}
    report: dict[str, Any] = {}
    for name in filter(found.__contains__, ("train", "validation", "test")):
        report[name] = {"sessions": len(found[name]), "examples": int(parts.examples_of(found[name]).sum())}
        report[name] |= _span(logs.get(name, logs["train"]), pc.list_flatten(found[name]["times"]))
    if "test" in found:
        test, known = found.pop("test"), [*found.values()][-1 if data.split == "leave-one-out" else 0 :]
        report["test"]["unknown_share"] = _unknown_share(test, known, data.min_item_count, listed)
    return report | {"skipped": dict(skipped)}


def _unknown_share(test: pa.Table, known: list[pa.Table], min_count: int, listed: pa.Array | None) -> float:
    """The share of the test targets that a model of the training and validation parts cannot rank."""
    items, counts = pc.list_flatten(pa.concat_tables(known)["items"]).value_counts().flatten()
    firsts = offsets_of(lengths(test["items"]))[:-1] + test["first_target"].to_numpy()
    targets = pc.list_flatten(test["items"]).take(ranges(firsts, parts.examples_of(test)))
    ranked = pa.chunked_array([items.filter(pc.greater_equal(counts, min_count)), listed or items[:0]])
    unknown = pc.invert(pc.is_in(targets, ranked))
    return float(round(pc.mean(unknown).as_py() or 0, 4))


def _span(log: Log, times: pa.ChunkedArray) -> dict[str, str | float]:
    if log.clock is None or not len(times):
        return {}
    ends = zip(("first", "last"), pc.min_max(times).as_py().values(), strict=True)
    if not log.clock.dated:
        return {end: at / 1e9 for end, at in ends}
    return {end: str(np.datetime_as_string(np.datetime64(at, "ns"), unit="s", timezone="UTC")) for end, at in ends}
