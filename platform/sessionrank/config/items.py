"""The settings of the item table."""

from pydantic import Field

from sessionrank.config.click_log import Column, TableOptions
from sessionrank_models.config import Config


class ItemColumns(Config):
    """Columns by name or position. A role that is left out is told from the table, and `[]` says that it has none."""

    id: Column | None = None
    """The item's id, as the log spells it."""
    categories: list[Column] | None = None
    """Columns of one category, or of a list of tags."""
    text: list[Column] | None = None
    """Columns of text, which are joined in this order."""
    numbers: list[Column] | None = None
    """Columns of numbers, such as a price."""


class ItemOptions(TableOptions):
    items: str | None = None
    """A table with a row for each item, in any format that a log may have."""
    item_columns: ItemColumns = ItemColumns()
    """Which of its columns the model reads, and as what."""
    text_encoder: str = Field("auto", min_length=1)
    """A sentence encoder's name on the Hugging Face hub, or its folder. `auto` is `all-MiniLM-L6-v2` for text in
    the Latin alphabet, and else `paraphrase-multilingual-MiniLM-L12-v2`."""
