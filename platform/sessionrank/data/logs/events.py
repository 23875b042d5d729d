"""From the rows of a file to events in one schema."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.config.click_log import LogOptions
from sessionrank.data.logs.columns import Roles
from sessionrank.data.logs.ids import EXACT, NO_ITEM, NO_USER, NULLS, exact_text
from sessionrank.data.logs.sequences import TARGET, one_event_a_row
from sessionrank.data.logs.times import Clock, join_parts, scaled
from sessionrank.data.tables.cells import as_text, converted, mask
from sessionrank.data.tables.source import Block, Source
from sessionrank_models.offsets import Array

EVENT_SCHEMA = pa.schema(
    dict.fromkeys(("session", "user", "item", "event"), pa.string())
    | dict.fromkeys(("time", "order", "row"), pa.int64())
    | {"target": pa.bool_()}
)
"""`user` and `event` are empty where the log has none."""
ROW_BITS, PIECE_BITS = 40, 30
OTHER_EVENT, STRAY_TIME = "event type not in data.events", "time far outside the log"
MAX_EVENT_TYPES = 1000


@dataclass(frozen=True)
class LogFile:
    """One file of a log, with all that is needed to read it in another process."""

    source: Source
    index: int
    roles: Roles
    options: LogOptions
    clock: Clock | None = None
    separators: dict[str, str] = field(default_factory=dict)
    """Of the text columns that hold lists."""
    no_item: tuple[str, ...] = NO_ITEM
    no_key: tuple[str, ...] = NO_USER
    piece: int = 0

    @property
    def path(self) -> str:
        return self.source.file.path

    def pieces(self, count: int) -> list["LogFile"]:
        """See `Source.pieces`. Where each row is a session of its own, its number must be the whole file's."""
        sources = self.source.pieces(1 if self.roles.prefix else min(count, 1 << ROW_BITS - PIECE_BITS))
        return [replace(self, source=source, piece=at) for at, source in enumerate(sources)]

    def convert(
        self, block: Block, names: tuple[str, ...], convert: Callable[[pa.Array], pa.Array], expected: str
    ) -> pa.Array:
        values = join_parts([block.columns[name] for name in names])
        return converted(values, convert, self.source.file, block.lines, " + ".join(names), expected)


def read_events(file: LogFile, skipped: Counter[str], types: Counter[str] | None = None) -> Iterator[pa.Table]:
    """Stream a file's events in blocks of `EVENT_SCHEMA`. Counts the rows left out, and each event type's."""
    row, no_rows = (file.index << ROW_BITS) + (file.piece << PIECE_BITS), Counter[str]()
    with closing(file.source.blocks(file.roles.names, no_rows)) as blocks, ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, blocks, None)  # one block is parsed while the last is converted
        while raw := coming.result():
            coming = thread.submit(next, blocks, None)
            block = usable_rows(file, raw, skipped, Counter() if types is None else types)
            if len(block.lines):
                yield to_events(file, block, row)
                row += len(block.lines)
    skipped += no_rows


def usable_rows(file: LogFile, raw: Block, skipped: Counter[str], types: Counter[str]) -> Block:
    """The rows that are events to keep, with their values as text."""
    roles, options = file.roles, file.options
    raw = one_event_a_row(raw, roles, file.separators, file.source.file)
    columns = dict(raw.columns)
    for name in roles.names:
        if not (roles.time == (name,) and pa.types.is_timestamp(columns[name].type)):
            is_id = name in (*roles.key, *roles.item)
            text = file.convert(raw, (name,), exact_text if is_id else as_text, EXACT if is_id else "UTF-8 text")
            columns[name] = text if is_id and file.source.format != "csv" else pc.utf8_trim_whitespace(text)

    def among(names: tuple[str, ...], values: tuple[str, ...] = ("",)) -> Array:
        found = np.zeros(len(raw.lines), bool)
        for column in (columns[name] for name in names):
            found |= mask(pc.is_in(column, pa.array(values)) if column.type == pa.string() else column.is_null())
        return found

    no_item, no_user = (file.no_item, file.no_key) if options.drop_placeholders else (("",), ("",))
    reasons = dict.fromkeys(("blank row", "repeated header"), np.zeros(len(raw.lines), bool))
    if lacks_items := among(roles.item, (*no_item, *roles.item)).any():
        reasons["blank row"] = np.logical_and.reduce([among((name,)) for name in roles.names])
        if not roles.item[0].isdigit():
            reasons["repeated header"] = among(roles.item, roles.item) & among(roles.key, roles.key)
    for name in roles.event:
        counts = columns[name].filter(~(reasons["blank row"] | reasons["repeated header"])).value_counts()
        types.update(dict(zip(*(values[:MAX_EVENT_TYPES].to_pylist() for values in counts.flatten()), strict=True)))
        if options.events is not None:
            wanted = pa.array([event.strip().lower() for event in options.events])
            reasons[OTHER_EVENT] = ~mask(pc.is_in(pc.utf8_lower(columns[name]), wanted))
    if lacks_items:
        reasons["no item"] = among(roles.item, no_item)
    reasons["no user" if roles.by_user else "no session"] = among(roles.key, no_user)
    reasons["no time"] = among(roles.time, NULLS)
    if file.clock is not None and options.drop_stray_times:
        reasons[STRAY_TIME] = file.clock.is_far(columns[roles.time[0]])
    keep = np.ones(len(raw.lines), bool)
    for reason, rows in reasons.items():
        skipped += Counter({reason: int(np.count_nonzero(rows & keep))})
        keep &= ~rows
    for name in {*roles.user} - {*roles.key}:
        columns[name] = pc.if_else(among((name,), NO_USER), "", columns[name])
    block = Block(columns, raw.lines)
    return block if keep.all() else block.take(np.flatnonzero(keep))


def to_events(file: LogFile, block: Block, first_row: int) -> pa.Table:
    """Parse rows that `usable_rows` has kept."""
    roles, count = file.roles, len(block.lines)
    time = order = np.zeros(count, np.int64)
    if file.clock is not None:
        time = file.convert(block, roles.time, file.clock.parse, file.clock.expected)
    if roles.order:
        expected = "a whole number; mend it, or set data.columns.order=[] to do without this column"
        order = file.convert(block, roles.order, _whole, expected)
    keys = [block.columns[name] for name in roles.key]
    if roles.prefix:
        keys.append(pa.array(block.lines + (file.index << ROW_BITS)).cast(pa.string()))
    if len(keys) > 1:  # escaped, so that different ids never join into the same one
        keys = [pc.binary_join_element_wise(*(pc.replace_substring_regex(k, r"[/\\]", r"\\\0") for k in keys), "/")]
    user, item, event = (
        block.columns[names[0]] if names else pa.repeat("", count) for names in (roles.user, roles.item, roles.event)
    )
    rows, target = np.arange(first_row, first_row + count), block.columns.get(TARGET, np.ones(count, bool))
    return pa.table([keys[0], user, item, event, time, order, rows, target], schema=EVENT_SCHEMA)


def _whole(text: pa.Array) -> pa.Array:
    if pc.match_substring_regex(text, r"[.,]\d*[1-9]\d*$|[.,]000$").true_count:  # 1.000 may be a thousand
        raise ValueError("a fraction")
    return scaled(text, 0)
