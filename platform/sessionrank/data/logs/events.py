"""From the rows of a file to events in one schema."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.logs.columns import Roles
from sessionrank.data.logs.pickles import TARGET, Pickle
from sessionrank.data.logs.source import Block, Source, reading, show
from sessionrank.data.logs.times import Clock, join_parts, scaled
from sessionrank.errors import SessionRankError

EVENT_SCHEMA = pa.schema(
    {
        "session": pa.string(),
        "item": pa.string(),
        "time": pa.int64(),
        "order": pa.int64(),
        "row": pa.int64(),
        "target": pa.bool_(),
    }
)
ROW_BITS = 40

# Taken as ids, these would join strangers into one session. For an item, each is an id like any other.
NO_SESSION = ("", "NULL", "null", "\\N")
NO_USER = (*NO_SESSION, "NA", "N/A", "n/a", "NaN", "nan", "None", "-")


@dataclass(frozen=True)
class LogFile:
    """One file of a log, with all that is needed to read it in another process."""

    source: Source
    index: int
    roles: Roles
    clock: Clock | None
    events: tuple[str, ...] | None

    @property
    def path(self) -> str:
        return self.source.path


def read_events(file: LogFile, skipped: Counter[str]) -> Iterator[pa.Table]:
    """Stream a file's events in blocks of `EVENT_SCHEMA`, and count in `skipped` the rows left out."""
    row = file.index << ROW_BITS
    with reading(file.path):
        for raw in file.source.blocks(file.roles.names, skipped):
            block = usable_rows(file, raw, skipped)
            if len(block.lines):
                yield to_events(file, block, row)
                row += len(block.lines)


def usable_rows(file: LogFile, raw: Block, skipped: Counter[str]) -> Block:
    """The rows that are events to keep, with their values as text."""
    roles, columns = file.roles, dict(raw.columns)
    for name in roles.names:
        if not (roles.time == (name,) and pa.types.is_timestamp(columns[name].type)):
            expected = "UTF-8 text or an exact number; save the file as UTF-8, and long ids as text"
            exact = name not in roles.time
            columns[name] = converted(
                file.path, raw, (name,), columns[name], _exact_text if exact else as_text, expected
            )
            if file.source.format == "csv" or name not in (*roles.key, *roles.item):
                columns[name] = pc.utf8_trim_whitespace(columns[name])

    def among(names: tuple[str, ...], values: tuple[str, ...] = ("",)) -> np.ndarray:
        found = np.zeros(len(raw.lines), bool)
        for column in (columns[name] for name in names):
            mask = pc.is_in(column, pa.array(values)) if column.type == pa.string() else column.is_null()
            found |= mask.to_numpy(zero_copy_only=False)
        return found

    no_item = among(roles.item)
    reasons = {
        "blank row": no_item & among(roles.key[:1]) & (among(roles.time) if roles.time else True),
        "repeated header": among(roles.item, roles.item) & among(roles.key, roles.key) & (not roles.item[0].isdigit()),
    }
    if file.events is not None:
        columns[roles.event[0]] = pc.utf8_lower(columns[roles.event[0]])
        reasons["event type not in data.events"] = ~among(roles.event, file.events)
    reasons |= {
        "no item": no_item,
        "no session": among(roles.session, NO_SESSION),
        "no user": among(roles.user, NO_USER),
        "no time": among(roles.time),
    }
    keep = np.ones(len(raw.lines), bool)
    for reason, rows in reasons.items():
        if count := int(np.count_nonzero(rows & keep)):
            skipped[reason] += count
            keep &= ~rows
    block = Block(columns, raw.lines)
    return block if keep.all() else block.filter(pa.array(keep))


def to_events(file: LogFile, block: Block, first_row: int) -> pa.Table:
    """Parse rows that `usable_rows` has kept."""
    roles, count = file.roles, len(block.lines)
    time = order = np.zeros(count, np.int64)
    if file.clock is not None:
        values = join_parts([block.columns[name] for name in roles.time])
        parse = _nanoseconds if pa.types.is_timestamp(values.type) else file.clock.parse
        time = converted(file.path, block, roles.time, values, parse, file.clock.expected)
    if roles.order:
        expected = "a whole number; mend it, or set data.columns.order=[] to do without this column"
        order = converted(file.path, block, roles.order, block.columns[roles.order[0]], _whole, expected)
    keys = [block.columns[name] for name in roles.key]
    if len(keys) > 1:  # escaped, so that different ids never join into the same one
        keys = [pc.binary_join_element_wise(*(pc.replace_substring_regex(k, r"[/\\]", r"\\\0") for k in keys), "/")]
    target = block.columns[TARGET] if isinstance(file.source, Pickle) else np.ones(count, bool)
    rows = np.arange(first_row, first_row + count)
    return pa.table([keys[0], block.columns[roles.item[0]], time, order, rows, target], schema=EVENT_SCHEMA)


def as_text(values: pa.Array) -> pa.Array:
    """Values as text, with the empty text for a missing one."""
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    return values.cast(pa.string()).fill_null("")


def _exact_text(values: pa.Array) -> pa.Array:
    """Like `as_text`, for ids and counters, which pandas stores as floats when one of them is missing."""
    if pa.types.is_floating(values.type):
        if pc.greater_equal(pc.abs(values), 2.0 ** (53 if values.type == pa.float64() else 24)).true_count:
            raise ValueError("digits are lost")
        values = pc.if_else(pc.is_nan(values), None, values).cast(pa.int64())
    return as_text(values)


def _nanoseconds(times: pa.Array) -> pa.Array:
    return times.cast(pa.timestamp("ns", times.type.tz)).cast(pa.int64())


def _whole(text: pa.Array) -> pa.Array:
    if pc.match_substring_regex(text, r"[.,]\d*[1-9]\d*$|[.,]000$").true_count:  # 1.000 may be a thousand
        raise ValueError("a fraction")
    return scaled(text, 0)


def converted(
    path: str,
    block: Block,
    names: tuple[str, ...],
    values: pa.Array,
    convert: Callable[[pa.Array], pa.Array],
    expected: str,
) -> pa.Array:
    """Convert a column at once. If that fails, halve it until the first value at fault is found."""
    try:
        return convert(values)
    except ValueError:
        low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            convert(values[low:middle])
            low = middle
        except ValueError:
            high = middle
    value = values[low] if pa.types.is_binary(values.type) else values[low].cast(pa.string())
    raise SessionRankError(
        f"{path}, row {block.lines[low]}, column {show(' + '.join(names))}: {show(value.as_py())} is not {expected}"
    )
