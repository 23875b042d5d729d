"""CSV, TSV and their kin, read by Arrow."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sessionrank.data.tables.messages import show
from sessionrank.data.tables.source import MAX_COLUMNS, Block, Source, numbered, plain_name
from sessionrank.data.tables.streams import MAX_LINE, File
from sessionrank.errors import SessionRankError

SEPARATORS = ("\x01", "\t", "::", ";", ",", "|", " ")  # by preference: a time may hold a space, a number a comma
HEAD_LINES = 200
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d\s.,:/TZ+-]*")
_NO_ROW = re.compile(r"[-+=|,;\s]*|\(?\d+ rows?( affected| in set.*| selected\.)?\)?\s*|\\\.")
"""What database clients print around a table."""
_END = "\0"


class _Parsed(NamedTuple):
    table: pa.Table
    odd: dict[int, str]
    """The rows that have another number of fields, by their number."""
    open_quote: int | None
    """The number of a row in which a quote is not closed where its value ends."""


@dataclass(frozen=True)
class Delimited(Source):
    format = "csv"
    separator: str
    start: int
    """The number of lines before the data."""
    titles: int
    """How many of those lines hold something other than the header."""
    quotes_text: bool
    """Whether even the header is quoted, as R does it. R writes a bare NA for a missing value."""

    def read(self, names: Sequence[str], skipped: Counter[str], rows: int) -> Generator[Block, None, None]:
        skipped += Counter({"above the table": self.titles})
        pieces, done = self.file.text(32 * rows, whole_lines=True), 0
        quoted = self.file.options.quoted is not False and self.separator not in ("\x01", "::")
        for text in pieces:
            if above := max(self.start - done, 0):
                *lines, text = text.split("\n", above)
                done += len(lines)
            parsed = self._parse(text, quoted)
            while parsed.open_quote and len(text) < MAX_LINE and (more := next(pieces, "")):
                parsed = self._parse(text := text + more, quoted)
            if parsed.open_quote and self.separator == "\t" and not (self.file.options.quoted or self.file.span):
                parsed = self._parse(text, quoted=False)  # databases write tabs with no quoting
            if parsed.open_quote:
                raise SessionRankError(
                    f"{self.file}, row {done + parsed.open_quote}: a quote is not closed where its value ends; "
                    "mend it, or set data.quoted to false if quotes are plain text, or to true if values span rows"
                )
            for number, row in parsed.odd.items():
                if not _NO_ROW.fullmatch(row):
                    raise SessionRankError(
                        f"{self.file}, row {done + number}: {show(row)} does not have the table's {len(self.stored)} "
                        f"fields; mend the row, or quote values that hold {self.separator!r}"
                    )
                skipped["below the table" if row.strip() else "blank row"] += 1
            numbers = numbered(done, len(parsed.table) + len(parsed.odd))
            columns = {name: parsed.table.column(self.stored.index(name)).combine_chunks() for name in names}
            yield Block(columns, np.delete(numbers, [number - 1 for number in parsed.odd]))
            done += len(numbers)

    def pieces(self, count: int) -> list[Self]:
        first, *others = self.file.spans(count)
        if others and len(list(islice(first.lines(), self.start))) < self.start:
            return [self]
        return [replace(self, file=first), *(replace(self, file=file, start=0, titles=0) for file in others)]

    def _parse(self, text: str, quoted: bool) -> _Parsed:
        """A last row of our own shows whether the text ends inside a quote."""
        text, separator = _regular(text if text.endswith("\n") or not text else text + "\n", self.separator)
        data, names, odd = (text + _END).encode(), [str(at) for at in range(len(self.stored))], {}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: odd.update({row.number: row.text}) or "skip",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=["NA"],
                strings_can_be_null=self.quotes_text,
                quoted_strings_can_be_null=False,
            ),
        )
        last = len(table) + len(odd)
        if odd.pop(last, None) != _END:
            return _Parsed(table, odd, last)
        spans_lines = last <= text.count("\n") and not self.file.options.quoted
        return _Parsed(table, odd, _swallowing_row(table, separator) if spans_lines else None)


def open_delimited(file: File, known: Collection[str]) -> Delimited:
    """Find the separator and the header. A row with two `known` plain names is the header."""
    head, wanted = list(islice(file.lines(), HEAD_LINES)), file.options.header
    tables = {separator: rows for separator in SEPARATORS if (rows := _split(head, separator))}
    if not tables:
        raise SessionRankError(
            f"{file} is not a table: found no columns between commas, tabs or other separators in {show(head[0])}"
        )
    headers = {
        separator: next((line for line, cells in rows.items() if len({*map(plain_name, cells)} & {*known}) > 1), None)
        for separator, rows in tables.items()
        if wanted is not False
    }
    widths = {separator: Counter(map(len, rows.values())).most_common(1)[0] for separator, rows in tables.items()}

    def fit(separator: str) -> tuple[bool, bool, bool, int]:
        """Titles and times also split at spaces, so those count only if no other separator fits."""
        mostly = 2 * widths[separator][1] > sum(bool(line.strip()) for line in head)
        named = headers.get(separator) is not None
        return named and separator != " ", mostly and separator != " ", named, widths[separator][1]

    separator = max(tables, key=fit)
    rows, width, header = tables[separator], widths[separator][0], headers.get(separator)
    table = {line: cells for line, cells in rows.items() if len(cells) == width}
    if header is None and (wanted or (wanted is None and _labels_numbers(list(table.values())))):
        header = min(table)
    cells, first = ([""] * width, min(rows)) if header is None else (rows[header], header)
    if len(cells) > MAX_COLUMNS:
        raise SessionRankError(f"{file} has more than the limit of {MAX_COLUMNS:,} columns")
    start = first if header is None else header + 1 + "".join(cells).count("\n")
    start += any("--" in line and _NO_ROW.fullmatch(line) for line in head[start : start + 1])
    titles = sum(not _NO_ROW.fullmatch(line) for line in head[:first])
    names = tuple(cell.strip() or str(at) for at, cell in enumerate(cells))
    return Delimited(file, names, separator, start, titles, quotes_text=head[first].startswith('"'))


def _regular(text: str, separator: str) -> tuple[str, str]:
    """The text with a separator of one character and no padding before a quote, as Arrow needs it."""
    if separator == "::":
        return text.replace("::", "\x01"), "\x01"
    if separator == " ":
        return re.sub(r'(?m)("[^"\n]*")|^ +| +$|( ) +', r"\1\2", text), " "
    if ' "' in text and re.search(padded := f'{re.escape(separator)} +(?="[^"])', text):
        text = re.sub(
            f'("(?<![^{separator}\n ]")[^"]*(?:""[^"]*)*")|{padded}', lambda found: found[1] or separator, text
        )
    return text, separator


def _split(head: list[str], separator: str) -> dict[int, list[str]]:
    """The rows that have two values or more, by the number of lines before them."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    text, separator = _regular("".join(head), separator)
    reader, rows, line = csv.reader((row + "\n" for row in text.split("\n")), delimiter=separator), {}, 0
    with suppress(csv.Error):
        for cells in reader:
            if len(cells) > MAX_COLUMNS or sum(bool(cell.strip()) for cell in cells) > 1:
                rows[line] = cells[: MAX_COLUMNS + 1]
            line = reader.line_num
    return rows


def _labels_numbers(table: list[list[str]]) -> bool:
    """Whether the first row is all words, above a column of numbers or dates."""
    first, *rest = ([bool(_NUMBER_OR_DATE.fullmatch(cell.strip())) for cell in cells] for cells in table)
    return not any(first) and any(2 * sum(column) > len(column) for column in zip(*rest, strict=True))


def _swallowing_row(table: pa.Table, separator: str) -> int | None:
    """The first row with a quoted value whose lines have just the fields of rows."""
    last = table.num_columns - 1
    for at, values in enumerate(table.columns):
        for row in pc.indices_nonzero(pc.match_substring(values, "\n")).to_pylist():
            first, *middle, end = (line.count(separator) for line in values[row].as_py().split("\n"))
            if first == last - at and (set(middle) == {last} or (end == at and set(middle) <= {last})):
                return int(row) + 1
    return None
