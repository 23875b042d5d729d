"""Reading an item table."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.config.items import ItemColumns, ItemOptions
from sessionrank.data.items.roles import NUMBER, SAMPLE, Role, role_of
from sessionrank.data.logs.columns import USUAL_NAMES, named
from sessionrank.data.logs.ids import EXACT, NO_ITEM, exact_text
from sessionrank.data.tables.cells import BRACKETED, as_lists, as_text, converted, mask, mostly
from sessionrank.data.tables.files import list_files
from sessionrank.data.tables.messages import show, show_all
from sessionrank.data.tables.nesting import is_list, lengths
from sessionrank.data.tables.numbers import CURRENCY, to_numbers
from sessionrank.data.tables.rows import filled_blocks, open_rows
from sessionrank.data.tables.source import Source, plain_name
from sessionrank.errors import SessionRankError
from sessionrank_models.offsets import Array, offsets_of

MAX_ITEMS, MAX_COLUMNS = 20_000_000, 500
_ID_NAMES = f"{USUAL_NAMES['item']} id stockcode variantid docid documentid docno"
_HEADER_NAMES = f"{_ID_NAMES} title name description text snippet body category categoryid brand price tags genres"
TRUTHS = dict.fromkeys(("true", "yes", "t", "y"), True) | dict.fromkeys(("false", "no", "f", "n"), False)
_TOTAL = r"(?i)(grand )?totals?:?|sum|summe|gesamt"
_MISSING = pa.array(sorted({*NO_ITEM} - {"-1", "-1.0"}))


@dataclass(frozen=True)
class ItemTable:
    ids: pa.Array
    columns: pa.Table
    """All but the id: numbers, truth values, text or lists of text. A missing value is null."""
    roles: dict[Role, list[str]]
    summary: dict[str, Any]


@dataclass(frozen=True)
class Layout:
    """How a model's own item table was read. New rows for it are read the same way."""

    schema: pa.Schema
    roles: dict[Role, list[str]] | None = None


def item_sources(options: ItemOptions) -> list[Source]:
    assert options.items
    given = [column for role in vars(options.item_columns).values() for column in np.atleast_1d(role or []).tolist()]
    usual = [*_HEADER_NAMES.split(), *map(str, given)]
    # `header` and `quoted` describe the log.
    files = list_files(options.items, options.model_copy(update={"header": None, "quoted": None}))
    if not (sources := [open_rows(file, usual) for file in files]):
        raise SessionRankError(f"{options.items} holds no table")
    for source in sources:
        _given(source, options.item_columns)
    return sources


def read_items(options: ItemOptions, layout: Layout | None = None) -> ItemTable:
    """Of rows with the same id, the last counts."""
    sources, blocks, path = item_sources(options), [], str(options.items)
    key, given = _given(sources[0], options.item_columns)
    types = dict(zip(layout.schema.names, layout.schema.types, strict=True)) if layout else {}
    spelling = {plain_name(name): name for name in types}
    if layout and layout.roles:
        if changed := [role for role, names in given.items() if names != layout.roles[role]]:
            raise SessionRankError(
                f"data.item_columns.{changed[0]} must stay {layout.roles[changed[0]]}, as in the earlier model"
            )
        given = layout.roles
    for source in sources:
        own = _given(source, options.item_columns)[0]
        for block in filled_blocks(source, list(dict.fromkeys(source.names))):
            ids = converted(block.columns.pop(own), exact_text, source.file, block.lines, own, EXACT)
            cells = {spelling.get(plain_name(name), name): _cells(values) for name, values in block.columns.items()}
            blocks.append(pa.table(cells | {key: ids, "\0row": block.lines}))
            if sum(map(len, blocks)) > MAX_ITEMS:
                raise SessionRankError(f"{path} has more than {MAX_ITEMS:,} rows")
    if not sum(map(len, blocks)):
        raise SessionRankError(f"{path} holds no items")
    try:
        table, skipped = _one_row_each(pa.concat_tables(blocks, promote_options="default"), key, path)
    except pa.ArrowTypeError:
        raise SessionRankError(f"{path}: a column holds lists in one file and plain values in another") from None
    ids, lines = table[key].combine_chunks(), table["\0row"].to_numpy()
    columns, unused = {}, {}
    roles: dict[Role, list[str]] = {role: list(given.get(role, ())) for role in get_args(Role)}
    for name in table.drop_columns([key, "\0row"]).column_names:
        values = table[name].combine_chunks()
        role: Any = next((role for role, names in given.items() if name in names), None)
        if not role and (role := role_of(name, values.drop_null())) in roles and role not in given:
            roles[role].append(name)
        elif role not in roles or name not in roles[role]:
            unused[name], role = "the job does not list it" if role in roles else role, None
        kind = types.get(name) or _type_of(values, role, name)
        try:
            columns[name] = _typed(values, kind, lines, path, name)
        except SessionRankError as error:
            if role or name in types:
                fix = "" if name in types else ", or list the numbers in data.item_columns.numbers"
                raise SessionRankError(f"{error}; mend it{fix}") from None
            columns[name] = values
    read = {"id": key} | {str(role): names for role, names in roles.items()}
    summary = {"rows": len(ids), "columns": read, "unused": unused, "skipped": dict(+skipped)}
    return ItemTable(ids, pa.table(columns), roles, summary)


def overlaid(table: ItemTable, ids: pa.Array, earlier: pa.Table) -> ItemTable:
    """With the columns that it lacks taken from an `earlier` table of these `ids`."""
    rows = earlier.take(pc.index_in(table.ids, ids)) if earlier.num_columns else earlier
    columns = {name: each[name] for each in (rows, table.columns) for name in each.column_names}
    return replace(table, columns=pa.table(columns))


def comparable(text: pa.Array) -> pa.Array:
    """However its accents, spaces and wide letters were typed."""
    return pc.utf8_normalize(text, "NFKD")


def known_share(ids: pa.Array, clicked: pa.Array) -> float:
    """How many of a log's items the table has."""
    return round(float(pc.is_in(clicked, ids).true_count / max(len(clicked), 1)), 4)


def _given(source: Source, columns: ItemColumns) -> tuple[str, dict[Role, list[str]]]:
    """The id column, and the columns of the roles that the job lists."""

    def find(role: str, column: int | str) -> str:
        return source.column(role, column, "data.item_columns")

    if len(source.names) > MAX_COLUMNS:
        raise SessionRankError(f"{source.file} has more than {MAX_COLUMNS} columns")
    if (key := next(iter(named(source.names, _ID_NAMES)), None) if columns.id is None else columns.id) is None:
        raise SessionRankError(f"{source.file}: found no id column; set data.item_columns.id ({source.choices})")
    roles = {r: [find(r, c) for c in listed] for r in get_args(Role) if (listed := getattr(columns, r)) is not None}
    uses = Counter([key := find("id", key), *(name for names in roles.values() for name in names)])
    if twice := [name for name, count in uses.items() if count > 1]:
        raise SessionRankError(f"data.item_columns gives {show_all(twice)} more than one role")
    return key, roles


def _cells(values: pa.Array) -> pa.Array:
    """Text or a list of texts, whatever the file's format."""
    if not is_list(values.type):
        text = pa.nulls(len(values), pa.string()) if pa.types.is_nested(values.type) else as_text(values)
        return pc.if_else(pc.is_in(text, _MISSING), None, text)
    offsets, inner = offsets_of(lengths(values)), pc.list_flatten(values)
    while is_list(inner.type):
        offsets, inner = offsets_of(lengths(inner))[offsets], pc.list_flatten(inner)
    return _lists(offsets, _cells(inner))


def _lists(offsets: Array, values: pa.Array) -> pa.Array:
    offsets = offsets_of(mask(values.is_valid()))[offsets]
    return pa.ListArray.from_arrays(offsets, values.drop_null(), mask=pa.array(np.diff(offsets) == 0))


def _one_row_each(table: pa.Table, key: str, path: str) -> tuple[pa.Table, Counter[str]]:
    if is_summed := bool(re.fullmatch(_TOTAL, table[key][-1].as_py())):
        table = table[:-1]
    named_rows = table.filter(pc.invert(pc.is_in(table[key], pa.array(NO_ITEM))))
    codes = named_rows[key].combine_chunks().dictionary_encode().indices.to_numpy()
    last = np.sort(len(codes) - 1 - np.unique(codes[::-1], return_index=True)[1])
    if 2 * len(last) < len(table):
        raise SessionRankError(
            f"{path}: its {len(table):,} rows have only {len(last):,} ids in {show(key)}; "
            "give each item one row, or set data.item_columns.id"
        )
    skipped = Counter({"no id": len(table) - len(codes), "a later row has its id": len(codes) - len(last)})
    return named_rows.take(last), skipped + Counter({"below the table": int(is_summed)})


def _type_of(values: pa.Array, role: Role | None, name: str) -> pa.DataType:
    if role == "numbers" or role == "text" or is_list(values.type):
        return pa.float64() if role == "numbers" else values.type
    present = values.drop_null()
    sample = present[:: len(present) // SAMPLE + 1]
    is_code = pc.match_substring_regex(sample, r"^\d{16}|^0\d").true_count  # which a float would change
    if not role and not is_code and mostly(pc.replace_substring_regex(sample, CURRENCY, ""), NUMBER):
        return pa.float64()
    if len(present) and not pc.is_in(pc.utf8_lower(present), pa.array([*TRUTHS])).false_count:
        return pa.bool_()
    return pa.list_(pa.string()) if _has_tags(sample, role, name) else pa.string()


def _has_tags(sample: pa.Array, role: Role | None, name: str) -> bool:
    """A comma may be part of one name. It separates tags if the column is named so, or if fewer values remain."""
    mark = _separator(sample)
    if mostly(sample, BRACKETED) or named([name], "tags genres keywords labels"):
        return True
    if not role or 10 * pc.match_substring(sample, mark).true_count <= len(sample):
        return False
    parts = pc.utf8_trim_whitespace(pc.list_flatten(pc.split_pattern(sample, mark)))
    return mark in "|>" or len(parts.unique()) < len(sample.unique())


def _separator(values: pa.Array) -> str:
    """The first that is at least a tenth as common as any other."""
    counts = {mark: pc.match_substring(values, mark).true_count for mark in "|>;,"}
    return next(mark for mark, count in counts.items() if 10 * count >= max(counts.values()))


def _typed(values: pa.Array, kind: pa.DataType, lines: Array, path: str, name: str) -> pa.Array:
    if values.type == kind:
        return values
    if is_list(values.type):
        raise SessionRankError(f"{path}: {show(name)} holds lists, not plain values")
    if is_list(kind):
        lists = as_lists(values.fill_null(""), _separator(values))
        return _lists(offsets_of(lengths(lists)), _cells(pc.list_flatten(lists)))
    truths = pa.array([str(int(truth)) for truth in TRUTHS.values()]).take(
        pc.index_in(pc.utf8_lower(values), pa.array([*TRUTHS]))
    )
    numbers = to_numbers(pc.coalesce(truths, values), lines, path, show(name))
    return pa.array(numbers, mask=~np.isfinite(numbers)).cast(kind)
