"""JSON Lines: one event a line, or one session a line with its `events` in a list, as OTTO has it."""

import codecs
import json
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.logs.source import (
    BLOCK_BYTES,
    MAX_LINE_BYTES,
    Block,
    Source,
    connect,
    line_too_long,
    open_bytes,
    show,
)
from sessionrank.errors import SessionRankError

HEAD_LINES = 1000
NESTED = "events"


@dataclass(frozen=True)
class JsonLines(Source):
    format = "jsonl"
    nested: frozenset[str]
    """The names that belong to each event of a line, not to the line."""

    def blocks(self, names: Sequence[str], skipped: Counter[str]) -> Generator[Block, None, None]:
        # Read as text, a number keeps all its digits, and a key may change type from line to line.
        shape: dict[str, Any] = {name: "VARCHAR" for name in names if name not in self.nested}
        if inner := {name: "VARCHAR" for name in names if name in self.nested}:
            shape[NESTED] = [inner]
        with connect() as db:
            for numbers, lines in _chunks(self.path, BLOCK_BYTES):
                db.register("lines", pa.table({"line": lines}))
                query = "SELECT json_transform(CASE WHEN json_valid(line) THEN line END, $1) FROM lines"
                records = db.sql(query, params=[json.dumps(shape)]).to_arrow_table().column(0).combine_chunks()
                at = pc.index(pc.and_(records.is_valid(), pc.starts_with(lines, "{")), False).as_py()
                if at >= 0:
                    raise _not_an_object(self.path, numbers[at].as_py(), lines[at].as_py())
                columns = dict(zip(shape, records.flatten(), strict=True))
                if inner:
                    events = columns.pop(NESTED)
                    if empty := np.count_nonzero(pc.list_value_length(events).fill_null(0).to_numpy() == 0):
                        skipped["no events"] += int(empty)
                    parents = pc.list_parent_indices(events)
                    columns = {name: values.take(parents) for name, values in columns.items()}
                    columns.update(zip(inner, events.flatten().flatten(), strict=True))
                    numbers = numbers.take(parents)
                yield Block(columns, numbers)


def sniff_jsonl(path: str) -> JsonLines:
    """Collect the keys that hold plain values in the first lines."""
    numbers, lines = next(_chunks(path, BLOCK_BYTES // 16))
    outer: dict[str, None] = {}
    inner: dict[str, None] = {}
    for number, line in zip(numbers[:HEAD_LINES].to_pylist(), lines[:HEAD_LINES].to_pylist(), strict=True):
        try:
            record = json.loads(line, parse_int=str)
        except RecursionError:
            raise SessionRankError(f"{path}, row {number}: the JSON is nested too deeply") from None
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise _not_an_object(path, number, line)
        outer |= _plain_keys(record)
        if isinstance(events := record.get(NESTED), list):
            for event in events:
                inner |= _plain_keys(event)
    outer.pop(NESTED, None)
    return JsonLines(path, names=tuple(outer | inner), nested=frozenset(inner))


def _plain_keys(record: object) -> dict[str, None]:
    if not isinstance(record, dict):
        return {}
    plain = (key for key, value in record.items() if not isinstance(value, dict | list))
    return dict.fromkeys(key for key in plain if key and key.isprintable())


def _chunks(path: str, size: int) -> Iterator[tuple[pa.Array, pa.Array]]:
    """The lines that are not blank, with their numbers, about `size` bytes at a time."""
    done = 0
    with open_bytes(path) as file:
        while data := file.read(size) + file.readline(MAX_LINE_BYTES + 1):
            raw = data.removeprefix(codecs.BOM_UTF8).splitlines()
            if raw and len(raw[-1]) > MAX_LINE_BYTES:
                raise line_too_long(path, done + len(raw))
            try:
                lines = pc.ascii_trim_whitespace(pa.array(raw, pa.binary()).cast(pa.string()))
            except pa.ArrowInvalid:
                at = next(at for at, line in enumerate(raw) if line.decode(errors="ignore").encode() != line)
                raise SessionRankError(f"{path}, row {done + at + 1}: not UTF-8; save it as UTF-8") from None
            filled = pc.not_equal(lines, "")
            if pc.any(filled).as_py():
                yield pa.array(np.arange(len(raw)) + done + 1).filter(filled), lines.filter(filled)
            done += len(raw)


def _not_an_object(path: str, number: int, line: str) -> SessionRankError:
    return SessionRankError(f"{path}, row {number}: {show(line)} is not a whole JSON object; write one on each line")
