"""From an item table to what a model reads of it, and the files that hold both."""

from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from sessionrank import storage
from sessionrank.data.items.roles import Role
from sessionrank.data.items.table import ItemTable, Layout, comparable
from sessionrank.data.logs.columns import named
from sessionrank.data.pretrained import sentence_encoder_for
from sessionrank.data.tables.cells import as_text, mask
from sessionrank.data.tables.nesting import is_list
from sessionrank.errors import SessionRankError
from sessionrank_models.arrays import Array, Ragged, offsets_of, ranges
from sessionrank_models.recommend.content import Content

TABLE, CONTENT, ENCODING, TAGS = "item_table.arrow", "content.arrow", "encoding.json", "tags.arrow"
TEXT_COMPONENTS = 128
NUMBER_STEPS = 12
MAX_TAGS = 64
"""Of one item in one column."""


@dataclass(frozen=True)
class Encoding:
    """What a network's weights depend on. A warm start keeps it, and adds new tags at the end."""

    roles: dict[Role, list[str]]
    steps: dict[str, list[float]]
    """Each number column's quantiles. A number is a blend of the two that it lies between."""
    tags: pa.Table
    """`column`, `value`, and `weight`: the rarer, the higher."""
    encoder: str | None = None
    projection: Array | None = None
    """The mean of the encoder's vectors, and below it their principal components."""

    @classmethod
    def of(cls, table: ItemTable) -> Self:
        shares = np.linspace(0, 1, NUMBER_STEPS)
        values = {name: table.columns[name].drop_null().to_numpy() for name in table.roles["numbers"]}
        steps = {name: np.unique(np.quantile(x, shares)).tolist() if len(x) else [0.0] for name, x in values.items()}
        schema = pa.schema({"column": pa.int32(), "value": pa.string(), "weight": pa.float32()})
        return cls(table.roles, steps, schema.empty_table())

    def with_tags_of(self, columns: pa.Table) -> Self:
        """A value of one item alone would be a second id, so it is no tag."""
        parts = [self.tags]
        for number, name in enumerate((*self.roles["categories"], *self.roles["numbers"])):
            if name in self.steps:
                values, weights = pa.array(map(str, range(len(self.steps[name])))), np.ones(len(self.steps[name]))
            else:
                values, counts = _tags(columns[name].combine_chunks())[1].value_counts().flatten()
                values, counts = values.filter(shared := counts.to_numpy() > 1), counts.to_numpy()[shared]
                weights = np.log1p(len(columns) / counts)
            found = pa.table([np.full(len(values), number), values, weights], schema=self.tags.schema)
            known = self.tags.filter(pc.equal(self.tags["column"], number))["value"]
            parts.append(found.filter(pc.invert(pc.is_in(values, known.combine_chunks()))))
        return replace(self, tags=pa.concat_tables(parts))

    def tags_of(self, columns: pa.Table) -> tuple[Ragged, Array]:
        """Each row's tags and their weights."""
        parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
        for number, name in enumerate((*self.roles["categories"], *self.roles["numbers"])):
            own, values = np.flatnonzero(self.tags["column"].to_numpy() == number), columns[name].combine_chunks()
            if name in self.steps:
                rows, steps = np.flatnonzero(mask(values.is_valid())), self.steps[name]
                below, share = np.divmod(np.interp(values.drop_null().to_numpy(), steps, range(len(steps))), 1)
                rows, weights = rows.repeat(2), np.stack([1 - share, share], 1).ravel()
                places = (below[:, None].astype(np.int64) + np.arange(2)).ravel()
                rows, tags, weights = rows[weights > 0], own[places[weights > 0]], weights[weights > 0]
            else:
                rows, values = _tags(values)
                places = pc.index_in(values, self.tags["value"].take(own).combine_chunks()).fill_null(-1).to_numpy()
                rows, tags = rows[places >= 0], own[places[places >= 0]]
                weights = self.tags["weight"].to_numpy()[tags]
            parts.append((rows, tags, weights / np.sqrt(np.bincount(rows, weights**2))[rows]))
        rows, tags, weights = map(np.concatenate, zip(*parts, strict=True))
        order, counts = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=len(columns))
        return Ragged.from_lengths(counts, tags[order].astype(np.int32)), weights[order].astype(np.float32)


@dataclass(frozen=True)
class EncodedItems:
    """An item table and its content, row by row."""

    ids: pa.Array
    columns: pa.Table
    encoding: Encoding
    tags: Ragged
    weights: Array
    text: Array

    @classmethod
    def of(cls, table: ItemTable, encoder: str, earlier: "EncodedItems | None", scratch: Path) -> "EncodedItems":
        """For training. Rows are put in the order of a hash of their id, so that the file's order decides nothing.

        Items that only the `earlier` table has keep what the model reads of them, and lose their columns.
        """
        order = np.argsort(pd.util.hash_array(table.ids.to_numpy(zero_copy_only=False), categorize=False))
        ids, columns = (
            table.ids.take(order),
            table.columns.append_column("\0", table.ids).take(order).drop_columns("\0"),
        )
        encoding = (earlier.encoding if earlier else Encoding.of(table)).with_tags_of(columns)
        encoding, text = _text_vectors(encoding, ids, columns, earlier, encoder, scratch)
        items = cls(ids, columns, encoding, *encoding.tags_of(columns), text)
        return (
            items._over(replace(earlier, columns=earlier.columns.take(pa.nulls(len(earlier.ids), pa.int64()))))
            if earlier
            else items
        )

    @classmethod
    def read(cls, folder: Path, ids: pa.Array) -> Self:
        """Those of a model, whose items have these `ids`."""
        arrays = storage.read_arrays(folder / CONTENT)
        encoding = Encoding(
            **storage.read_json(folder / ENCODING),
            tags=storage.read_table(folder / TAGS),
            projection=arrays.get("projection"),
        )
        return cls(
            ids,
            read_columns(folder),
            encoding,
            Ragged(arrays["offsets"], arrays["tags"]),
            arrays["weights"],
            arrays["text"],
        )

    @property
    def layout(self) -> Layout:
        return Layout(self.columns.schema, self.encoding.roles)

    def revised(self, table: ItemTable, encoder: str) -> "EncodedItems":
        """For the same network, which knows no new tag. Text is embedded in this process."""
        _, text = _text_vectors(self.encoding, table.ids, table.columns, self, encoder, None)
        return EncodedItems(table.ids, table.columns, self.encoding, *self.encoding.tags_of(table.columns), text)._over(
            self
        )

    def _over(self, earlier: "EncodedItems") -> "EncodedItems":
        """Of two rows with one id, `write` takes the first."""
        return EncodedItems(
            pa.concat_arrays([self.ids, earlier.ids]),
            pa.concat_tables([self.columns, earlier.columns], promote_options="default"),
            self.encoding,
            Ragged.concat([self.tags, earlier.tags]),
            np.concatenate([self.weights, earlier.weights]),
            np.concatenate([self.text, earlier.text]),
        )

    def write(self, folder: Path, items: pa.Array) -> None:
        """With a row for each of the `items`, which is empty for one that the table lacks."""
        places = pc.index_in(items, self.ids)
        rows, found = places.fill_null(0).to_numpy(), mask(places.is_valid())
        at = ranges(self.tags.offsets[rows], counts := self.tags.lengths[rows] * found)
        arrays = {"offsets": offsets_of(counts), "tags": self.tags.values[at], "weights": self.weights[at]}
        arrays["text"], encoding = self.text.take(rows, 0), self.encoding
        arrays["text"][~found] = 0
        projection = {} if encoding.projection is None else {"projection": encoding.projection}
        storage.write_arrays(folder / CONTENT, arrays | projection)
        storage.write_table(folder / TAGS, encoding.tags)
        storage.write_table(folder / TABLE, self.columns.take(places))
        storage.write_json(folder / ENCODING, {key: vars(encoding)[key] for key in ("roles", "steps", "encoder")})


def read_content(folder: Path) -> Content | None:
    """Of a model's items, if it has an item table."""
    if not (folder / ENCODING).exists():
        return None
    arrays, columns = storage.read_arrays(folder / CONTENT), storage.read_table(folder / TAGS)["column"].to_numpy()
    categories = len(storage.read_json(folder / ENCODING)["roles"]["categories"])
    tags = Ragged(arrays["offsets"], arrays["tags"])
    text = torch.from_numpy(arrays["text"]).float().numpy()  # NumPy widens halves several times more slowly
    return Content(tags, arrays["weights"], columns.copy(), categories, text)


def read_columns(folder: Path) -> pa.Table:
    """A row for each of a model's items, or no column if it has no item table."""
    return storage.read_table(folder / TABLE) if (folder / TABLE).exists() else pa.table({})


def read_titles(folder: Path) -> Any:
    """What a model's items are called, if its table says so."""
    if not (folder / ENCODING).exists():
        return None
    table, text = storage.read_table(folder / TABLE), storage.read_json(folder / ENCODING)["roles"]["text"]
    return next((table[name] for name in (*named(table.column_names, "title name productname"), *text)), None)


def _tags(values: pa.Array) -> tuple[Array, pa.Array]:
    """Each row's distinct values in lower case, with their rows."""
    if not is_list(values.type):
        return np.flatnonzero(mask(values.is_valid())), pc.utf8_lower(comparable(as_text(values.drop_null())))
    values = pc.list_slice(values, 0, MAX_TAGS)
    pairs = pa.table({"row": pc.list_parent_indices(values), "tag": pc.utf8_lower(comparable(pc.list_flatten(values)))})
    pairs = pairs.group_by(["row", "tag"], use_threads=False).aggregate([])
    return pairs["row"].to_numpy(), pairs["tag"].combine_chunks()


def _text_vectors(
    encoding: Encoding,
    ids: pa.Array,
    columns: pa.Table,
    earlier: EncodedItems | None,
    encoder: str,
    scratch: Path | None,
) -> tuple[Encoding, Array]:
    """Each text that is new is embedded once. The first blocks, a random sample, give the principal components."""
    from sessionrank.data.items import text  # it needs Ray, which a model that is served does not

    names, projection = encoding.roles["text"], encoding.projection
    vectors = np.zeros((len(ids), 0 if projection is None else len(projection) - 1), np.float16)
    if not names or (earlier and projection is None):
        return encoding, vectors
    texts = text.joined_text(columns.select(names))
    if earlier:
        places = pc.index_in(ids, earlier.ids)
        same = mask(pc.equal(texts, text.joined_text(earlier.columns.select(names).take(places))))
        vectors[same], texts = earlier.text[places.filter(same).to_numpy()], pc.if_else(same, None, texts)
    if not len((texts := texts.dictionary_encode()).dictionary):
        return encoding, vectors
    encoder = encoder if encoder != "auto" else encoding.encoder or sentence_encoder_for(texts.dictionary)
    blocks, sample = text.embedded(texts.dictionary, encoder, scratch), list[Array]()
    if projection is None:
        while sum(map(len, sample)) < 20_000 and (block := next(blocks, None)) is not None:
            sample.append(block)
        projection = _projection(np.concatenate(sample))
        vectors = np.zeros((len(ids), len(projection) - 1), np.float16)
    new = np.concatenate([_projected(block, projection) for block in chain(sample, blocks)])
    vectors[mask(texts.is_valid())] = new[texts.indices.drop_null().to_numpy()]
    return replace(encoding, encoder=encoder, projection=projection), vectors


def _projection(vectors: Array) -> Array:
    """The components are half whitened, so that the few largest do not decide every cosine."""
    centred = vectors - (mean := vectors.mean(0))
    variances, components = np.linalg.eigh(centred.T.astype(float) @ centred)
    largest = slice(-1, -TEXT_COMPONENTS - 1, -1)
    scales = (variances[largest].clip(0) + 1e-3 * variances[-1] + 1e-12) ** -0.25
    return np.vstack([mean, components.T[largest] * scales[:, None]]).astype(np.float32)


def _projected(vectors: Array, projection: Array) -> Array:
    if vectors.shape[1] != projection.shape[1]:
        raise SessionRankError("data.text_encoder is not the encoder that the model was trained with")
    cut = (vectors - projection[0]) @ projection[1:].T
    return np.asarray(cut / np.linalg.norm(cut, axis=1, keepdims=True).clip(1e-12), np.float16)
