"""A flat table (CSV, Parquet or JSON Lines) with a row for each result that a query showed."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.config.search_log import ImpressionColumns, SearchLogOptions
from sessionrank.data.logs.columns import USUAL_NAMES as CLICK_NAMES
from sessionrank.data.logs.ids import EXACT, NULLS, exact_text
from sessionrank.data.logs.times import choose_clock
from sessionrank.data.search.records import Session, checking
from sessionrank.data.tables.cells import as_text, converted
from sessionrank.data.tables.messages import show, show_all
from sessionrank.data.tables.numbers import to_numbers
from sessionrank.data.tables.rows import filled_blocks, open_rows
from sessionrank.data.tables.source import Source, plain_name
from sessionrank.data.tables.streams import File
from sessionrank.errors import SessionRankError

USUAL_NAMES = {
    "session": CLICK_NAMES["session"],
    "query": "query querytext searchquery searchterm searchterms keywords q",
    "id": "docid documentid docno doc resultid itemid productid sku id url",
    "title": "title doctitle documenttitle producttitle name",
    "text": "text snippet body content description abstract",
    "clicked": "clicked click isclicked isclick clicks",
    "grade": "grade relevance rel label judgment judgement usefulness",
    "rank": "rank position pos",
    "query_id": "queryid qid searchid",
    "turn": "turn queryindex querynumber querynum queryposition step",
    "time": f"{CLICK_NAMES['time']} querytime {CLICK_NAMES['date']}",
    "topic": "topic topicid taskid",
}
_NUMBERS = ("clicked", "grade", "rank", "turn")
_YES_NO = {"yes": "1", "y": "1", "t": "1", "no": "0", "n": "0", "f": "0"}
_FEATURE = "features."
SCHEMA = pa.schema(
    {role: pa.float64() if role in _NUMBERS else pa.string() for role in USUAL_NAMES}
    | {"time": pa.int64(), "row": pa.int64()}
)


def open_impressions(file: File, columns: ImpressionColumns) -> tuple[Source, dict[str, str]]:
    """The table, and the column of each role that it has."""
    given = columns.model_dump(exclude_none=True, exclude={"features"})
    source = open_rows(file, [*" ".join(USUAL_NAMES.values()).split(), *given.values()])
    roles = {role: source.column(role, name) for role, name in given.items()}
    roles |= {_FEATURE + name: source.column("features", name) for name in columns.features}
    free = {plain_name(name) for name in source.names if name not in roles.values()}
    for role, names in USUAL_NAMES.items():
        if role not in roles and (name := next((name for name in names.split() if name in free), None)):
            roles[role] = source.column(role, name)
    for role in ("session", "query", "id"):
        if role not in roles:
            raise SessionRankError(f"{file}: set data.columns.{role} to one of {show_all(source.names)}")
    return source, roles


def read_impressions(file: File, options: SearchLogOptions, first_row: int) -> Iterator[pa.Table]:
    """Tables of `SCHEMA` and the features. Rows are numbered from `first_row`, to keep the order of files."""
    source, roles = open_impressions(file, options.columns)
    clock = None
    for block in (block for block in filled_blocks(source, [*{*roles.values()}]) if len(block.lines)):
        lines, columns = block.lines, {"row": pa.array(first_row + block.lines)}
        for role, name in roles.items():
            values, is_id = block.columns[name], role in ("session", "id")
            if role in _NUMBERS or role.startswith(_FEATURE):
                numbers = to_numbers(_as_digits(values), lines, str(file), repr(name))
                columns[role] = pa.array(numbers, from_pandas=True)
                continue
            text = converted(values, exact_text if is_id else as_text, file, lines, name, EXACT if is_id else "text")
            if role == "time":
                clock = clock or choose_clock(text, options.time_format, f"{file}, column {name!r}")
                columns[role] = converted(text, clock.parse, file, lines, name, clock.expected)
            else:
                absent = ("\\N",) if role in ("query", "title", "text") else (*NULLS, "(not set)", "-1")
                columns[role] = pc.if_else(pc.is_in(text, pa.array(absent)), "", text)
        if (at := pc.index(columns["session"], "").as_py()) >= 0:
            raise SessionRankError(f"{file}, row {lines[at]}: {roles['session']!r} is empty, or a placeholder")
        schema = pa.schema([*SCHEMA, *((role, pa.float64()) for role in roles if role.startswith(_FEATURE))])
        yield pa.table([columns.get(f.name, pa.nulls(len(lines), f.type)) for f in schema], schema=schema)


def sessions_of(impressions: pa.Table, path: str) -> Iterator[tuple[int, Session]]:
    """Each session with its first row. The table holds all rows of its sessions, in any order."""
    table = impressions.sort_by([(name, "ascending") for name in ("session", "turn", "time", "row")])
    every = (row for batch in table.to_batches(4096) for row in batch.to_pylist())
    for name, group in groupby(every, key=lambda row: row["session"]):
        rows = list(group)
        topic = next((row["topic"] for row in rows if row["topic"]), None)
        with checking(f"{path}, session {show(name)}"):
            session = Session(session=name, topic=topic, queries=[*map(_query, _searches(rows))])
        yield min(row["row"] for row in rows), session


def _searches(rows: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Each run of rows with one query is a search, unless it belongs to an earlier one.

    A clicked row may carry the time of its click, and a later page of results the id of its search.
    """
    searches, latest = [], dict[tuple[Any, ...], list[dict[str, Any]]]()
    for key, group in groupby(rows, key=lambda row: (row["turn"], row["query_id"], row["query"])):
        run, earlier = list(group), latest.get(key, [])
        clicks = run[0]["time"] and all(row["clicked"] for row in run) and not all(row["clicked"] for row in earlier)
        more = earlier and run[0]["query_id"] and not {row["id"] for row in run} & {row["id"] for row in earlier}
        if clicks or more:
            earlier += run
        else:
            searches.append(run)
            latest[key] = run
    return searches


def _query(rows: list[dict[str, Any]]) -> Any:
    first, ranked = rows[0], sorted(rows, key=lambda row: np.inf if row["rank"] is None else row["rank"])
    results = [_result(row) for row in ranked if row["id"]]
    time = None if first["time"] is None else np.datetime64(first["time"] // 1000, "us").item()
    return {"query": first["query"], "id": first["query_id"] or None, "time": time, "results": results}


def _result(row: dict[str, Any]) -> dict[str, Any]:
    features = {name.removeprefix(_FEATURE): value for name, value in row.items() if name.startswith(_FEATURE)}
    return row | {"clicked": None if row["clicked"] is None else row["clicked"] > 0, "features": features}


def _as_digits(values: pa.Array) -> pa.Array:
    if values.type == pa.string():
        for word, digit in _YES_NO.items():
            values = pc.if_else(pc.equal(pc.utf8_lower(values), word), digit, values)
    return values
