"""LETOR and SVMlight files: `LABEL [qid:ID] NUMBER:VALUE ... [# comment]`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.lists.labelled import Labelled, check_size
from sessionrank.data.tables.formats import is_columnar
from sessionrank.data.tables.messages import show
from sessionrank.data.tables.numbers import to_numbers, to_single
from sessionrank.data.tables.streams import File
from sessionrank.errors import SessionRankError
from sessionrank.storage import path_of
from sessionrank_models.arrays import Array

QUERY_SUFFIXES = (".query", ".group")
_ROW = re.compile(r"\s*[-+]?[\d.]+\s+(qid:\S+|\d+:\S+)(\s+\d+:\S|\s*#|\s*$)", re.IGNORECASE)
_LINES_AT_ONCE = 20_000


def is_letor(file: File) -> bool:
    return not is_columnar(file) and any(map(_ROW.match, next(file.text(1 << 16), "").splitlines()))


def sizes_file(path: str) -> Path | None:
    """The file beside `path` that gives the number of rows of each query."""
    names = (name + suffix for name in (path, re.sub(r"\.(gz|bz2|xz|zst|zip)$", "", path)) for suffix in QUERY_SUFFIXES)
    return next((file for file in map(path_of, names) if file.is_file()), None)


def read_letor(file: File | str) -> Labelled:
    file = File(file) if isinstance(file, str) else file
    path, labels, queries, blocks = str(file), [], [], []
    for lines, numbers in _chunks(file):
        label, query, block = _parse(path, lines, numbers)
        labels.append(label)
        queries.append(query)
        blocks.append(block)
        check_size(path, sum(map(len, blocks)), block.shape[1])
    width = max(block.shape[1] for block in blocks)
    features = np.concatenate([np.pad(block, ((0, 0), (0, width - block.shape[1]))) for block in blocks])
    ids = pa.concat_arrays(queries)
    if ids.null_count == len(ids):
        ids = ids_from_sizes(file.path, len(ids))
    elif ids.null_count:
        raise SessionRankError(f"{path}: {ids.null_count:,} rows have no qid, and the others have one")
    first = 0 if features[:, :1].any() else 1  # most files count from 1
    names = [str(number) for number in range(first, width)]
    return replace(Labelled.of_rows(ids, features[:, first:].copy(), np.concatenate(labels), names), sparse=True)


def _chunks(file: File) -> Iterator[tuple[pa.Array, Array]]:
    """Rows without their comments, and their line numbers. A title above the first row is passed over."""
    rows = ((line.partition("#")[0].strip(), number) for number, line in enumerate(file.lines(), 1))
    numbered = dropwhile(lambda row: not re.match(r"[-+.\d].*:", row[0]), (row for row in rows if row[0]))
    while chunk := list(islice(numbered, _LINES_AT_ONCE)):
        lines, numbers = zip(*chunk, strict=True)
        yield pa.array(lines, pa.large_string()), np.array(numbers)


def _parse(path: str, lines: pa.Array, numbers: Array) -> tuple[Array, pa.Array, Array]:
    """Each row's label, its query id or null, and its features by their number."""
    words = pc.utf8_split_whitespace(lines)
    labels = to_numbers(pc.list_element(words, 0), numbers, path, "the label", required=True)
    rest = pc.list_slice(words, 1)
    rows, pairs = pc.list_parent_indices(rest).to_numpy(), pc.split_pattern(pc.list_flatten(rest), ":", max_splits=1)
    keys = pc.list_element(pairs, 0)
    is_query = pc.equal(pc.ascii_lower(keys), "qid")
    is_number = pc.and_(pc.ascii_is_decimal(keys), pc.less(pc.binary_length(keys), 10))
    well_formed = pc.and_(pc.equal(pc.list_value_length(pairs), 2), pc.or_(is_query, is_number))
    if (at := pc.index(well_formed, False).as_py()) >= 0:
        word = ":".join(pairs[at].as_py())
        raise SessionRankError(f"{path}, row {numbers[rows[at]]}: {show(word)} is not of the form NUMBER:VALUE")
    values, in_query = pc.list_element(pairs, 1), is_query.to_numpy(zero_copy_only=False)
    query_at = np.full(len(lines), -1)
    query_at[rows[in_query]] = np.flatnonzero(in_query)
    queries = values.take(pa.array(query_at, mask=query_at < 0)).cast(pa.string())

    rows, columns = rows[~in_query], keys.filter(is_number).cast(pa.int64()).to_numpy()
    check_size(path, len(lines), int(columns.max(initial=0)))
    features = np.zeros((len(lines), columns.max(initial=0) + 1), np.float32)
    features[rows, columns] = to_single(to_numbers(values.filter(is_number), numbers[rows], path, "a value"))
    return labels, queries, features


def ids_from_sizes(path: str, rows: int) -> pa.Array:
    file = sizes_file(path)
    if file is None:
        raise SessionRankError(f"{path} has no qid: in its rows, and there is no {Path(path).name}.query beside it")
    words = file.read_text("utf-8-sig", "replace").split()
    if not all(re.fullmatch(r"[0-9]{1,9}", word) for word in words) or sum(map(int, words)) != rows:
        raise SessionRankError(f"{file} should hold whole numbers that add up to the {rows:,} rows of {path}")
    numbers = np.repeat(np.arange(len(words)), list(map(int, words)))
    return pc.binary_join_element_wise(path, pa.array(numbers).cast(pa.string()), "#")
