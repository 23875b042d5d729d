"""The item table of a search job, from which a result that is given by its id gets its text and its numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import pyarrow as pa

from sessionrank import storage
from sessionrank.config.items import ItemOptions
from sessionrank.data.items.roles import Role
from sessionrank.data.items.table import ItemTable, Layout, overlaid, read_items
from sessionrank.data.logs.columns import named
from sessionrank.data.search.records import tidy
from sessionrank_models.search.cases import Document

DOCUMENTS, ROLES = "documents.arrow", "documents.json"
_ID = "\0id"


@dataclass(frozen=True)
class Documents:
    ids: pa.Array
    columns: pa.Table
    roles: dict[Role, list[str]]

    @classmethod
    def of(cls, table: ItemTable) -> Self:
        return cls(table.ids, table.columns, table.roles)

    @classmethod
    def read(cls, folder: Path | None) -> Self:
        """Those of a folder of prepared data, or of a model. There may be none."""
        if not (folder and (folder / ROLES).exists()):
            return cls(pa.array([], pa.string()), pa.table({}), {"categories": [], "text": [], "numbers": []})
        table = storage.read_table(folder / DOCUMENTS).combine_chunks()
        return cls(table[_ID].chunk(0), table.drop_columns(_ID), storage.read_json(folder / ROLES))

    def write(self, folder: Path) -> None:
        storage.write_table(folder / DOCUMENTS, self.columns.append_column(_ID, self.ids))
        storage.write_json(folder / ROLES, self.roles)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Document]:
        return (self.filled(Document(name)) for name in self.rows)

    @cached_property
    def rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.ids.to_pylist())}

    def filled(self, document: Document) -> Document:
        """The table's title and text, unless it has either of its own, and the table's numbers that it lacks."""
        if (row := self.rows.get(document.id)) is None:
            return document
        numbers = {name: x for name in self.roles["numbers"] if (x := self.columns[name][row].as_py()) is not None}
        title, text = (document.title, document.text) if document.title or document.text else self._texts(row)
        return replace(document, title=title, text=text, features=numbers | dict(document.features))

    def revised(self, options: ItemOptions) -> tuple["Documents", ItemTable]:
        """With the rows of another table, which come first and are also returned, in place of those with their ids."""
        table = read_items(options, Layout(self.columns.schema, self.roles if len(self) else None))
        table, changed = overlaid(table, self.ids, self.columns), set(table.ids.to_pylist())
        kept = pa.array([row for name, row in self.rows.items() if name not in changed], pa.int64())
        columns = pa.concat_tables([table.columns, self.columns.take(kept)], promote_options="default")
        return Documents(pa.concat_arrays([table.ids, self.ids.take(kept)]), columns, table.roles), table

    @cached_property
    def _title(self) -> str | None:
        return next(iter(named(self.roles["text"], "title doctitle documenttitle producttitle name productname")), None)

    def _texts(self, row: int) -> tuple[str, str]:
        cells = {name: self.columns[name][row].as_py() or "" for name in self.roles["text"]}
        texts = {name: cell if isinstance(cell, str) else ", ".join(cell) for name, cell in cells.items()}
        return tidy(texts.pop(self._title, "") if self._title else ""), tidy(" ".join(texts.values()))
