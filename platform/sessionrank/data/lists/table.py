"""Tables with a row for each candidate."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.config.list_table import ListColumns
from sessionrank.data.lists.labelled import Labelled, check_size
from sessionrank.data.lists.letor import ids_from_sizes, sizes_file
from sessionrank.data.logs.ids import EXACT, NULLS, exact_text
from sessionrank.data.tables.cells import BRACKETED, as_lists, converted, mostly
from sessionrank.data.tables.messages import show_all
from sessionrank.data.tables.nesting import is_list, lengths
from sessionrank.data.tables.numbers import to_numbers, to_single
from sessionrank.data.tables.rows import filled_blocks, open_rows
from sessionrank.data.tables.source import Source, plain_name
from sessionrank.data.tables.streams import File
from sessionrank.errors import SessionRankError
from sessionrank_models.arrays import Array

_USUAL_NAMES = {
    "query": "qid queryid query srchid searchid requestid listid groupid group sessionid userid",
    "label": "label relevance rel grade target y rating clicked click",
    "id": "id docid doc documentid document itemid item productid candidateid url sku unnamed0 indexlevel0",
}
_ID = re.compile(r"(?i:[\W_](id|uuid|guid))$|[a-z](Id|ID)$")
_OUTCOME = re.compile(
    r"(is|was|has|did)?(click|purchase|bought|booking|book|order|convert|conversion|add(ed)?tocart|carted)(e?d|bool|flag)?"
    r"|revenue|dwell(time)?"
)
_TOTALS = ("total", "totals", "grandtotal", "sum")
_NAME_THEM = "list the features in data.columns.features"


def read_table(file: File, columns: ListColumns) -> Labelled:
    """Without a query column, LightGBM's file of sizes gives the queries, and the label comes first."""
    usual = [*" ".join(_USUAL_NAMES.values()).split(), *filter(None, (columns.query, columns.label))]
    sized = columns.query is None and sizes_file(file.path) is not None
    source = open_rows(file, usual, header=not (sized and re.match(r"\s*[-+]?\d", file.opening())))
    query = None if sized and not _usual(source, "query") else _column(source, "query", columns.query)
    label = _column(source, "label", columns.label or ("0" if sized and source.headerless else None))
    query = query or label
    names = [source.column("features", name) for name in columns.features or _other_columns(source, query, label)]
    if not names or {query, label} & set(names):
        raise SessionRankError(f"{file} needs features other than its query and label ({show_all(source.names)})")
    queries, labels, features, widths = [], [], [], dict[str, int | None]()
    for block in (block for block in filled_blocks(source, [query, label, *names]) if len(block.lines)):
        labels.append(to_numbers(block.columns[label], block.lines, str(file), repr(label), required=True))
        if query != label:
            queries.append(converted(block.columns[query], exact_text, file, block.lines, query, EXACT))
            if (at := pc.index(pc.is_in(queries[-1], pa.array(NULLS)), True).as_py()) >= 0:
                raise SessionRankError(f"{file}, row {block.lines[at]}: {query!r} is empty")
        try:
            features.append(np.hstack([_numbers(block.columns[n], block.lines, file, n, widths) for n in names]))
        except SessionRankError as error:
            raise SessionRankError(f"{error}; mend it, or {_NAME_THEM}") from None
        check_size(str(file), sum(map(len, features)), features[-1].shape[1])
    if not labels:
        raise SessionRankError(f"{file} holds no rows")
    names = [n if width is None else f"{n}[{at}]" for n, width in widths.items() for at in range(width or 1)]
    ids = pa.concat_arrays(queries) if queries else ids_from_sizes(file.path, sum(map(len, labels)))
    found = Labelled.of_rows(ids, np.concatenate(features), np.concatenate(labels), names)
    if columns.features is None and not source.headerless:
        _refuse_outcomes(file, found)
    ends_in_totals = len(found) > 1 and found.lists.lengths[-1] == 1 and plain_name(found.groups[-1]) in _TOTALS
    return found.take(np.arange(len(found) - 1)) if ends_in_totals else found


def _numbers(values: pa.Array, lines: Array, file: File, name: str, widths: dict[str, int | None]) -> Array:
    """A column as a matrix. A list of numbers is so many features, and a missing list so many missing values."""
    if values.type == pa.string() and mostly(values[:100].filter(pc.not_equal(values[:100], "")), BRACKETED):
        values = pc.if_else(pc.equal(values, ""), None, as_lists(values))
    if not is_list(values.type):
        widths.setdefault(name, None)
        return to_single(to_numbers(values, lines, str(file), repr(name)))[:, None]
    counts = lengths(values)
    width = widths[name] = widths.get(name) or max(int(counts.max()), 1)
    if len(wrong := np.flatnonzero((counts != width) & (counts > 0))):
        raise SessionRankError(f"{file}, row {lines[wrong[0]]}: {name!r} has {counts[wrong[0]]} values, not {width}")
    check_size(str(file), len(counts), width)
    matrix = np.full((len(counts), width), np.nan, np.float32)
    numbers = to_numbers(pc.list_flatten(values), np.repeat(lines, counts), str(file), repr(name))
    matrix[counts > 0] = to_single(numbers).reshape(-1, width)
    return matrix


def _usual(source: Source, role: str) -> str | None:
    plain = {plain_name(name) for name in source.names}
    return next((usual for usual in _USUAL_NAMES[role].split() if usual in plain), None)


def _column(source: Source, role: str, given: str | None) -> str:
    if (name := given or _usual(source, role)) is None:
        raise SessionRankError(f"{source.file}: set data.columns.{role} to one of {show_all(source.names)}")
    return source.column(role, name)


def _other_columns(source: Source, query: str, label: str) -> list[str]:
    """A second column that looks like a label would give the answer away, so only the job can admit it."""
    others = [name for name in source.stored if name not in (query, label)]
    for name in others:
        if plain_name(name) in _USUAL_NAMES["label"].split() or _OUTCOME.fullmatch(plain_name(name)):
            raise SessionRankError(f"{source.file}: {name!r} may be a label like {label!r}; {_NAME_THEM}")
    if source.headerless:
        return others
    ids = f"{_USUAL_NAMES['query']} {_USUAL_NAMES['id']}".split()
    unnamed = {name for at, name in enumerate(source.stored) if name == str(at) and at in (0, len(source.stored) - 1)}
    named = [name for name in others if name not in unnamed or any(other.isdigit() for other in set(others) - unnamed)]
    return [name for name in named if plain_name(name) not in ids and not _ID.search(name)]


def _refuse_outcomes(file: File, found: Labelled) -> None:
    """What is set only where the label is, more often than chance would have it, is known only after the click."""
    relevant = found.lists.labels > 0
    for name, values in zip(found.names, found.lists.features.T, strict=True):
        filled = np.nan_to_num(values) != 0
        if not (filled & ~relevant).any() and relevant.mean() ** filled.sum() < 1e-12:
            raise SessionRankError(f"{file}: {name!r} is set only in relevant rows, like an outcome; {_NAME_THEM}")
