"""How to read a search log."""

from pydantic import Field

from sessionrank.config.click_log import TableOptions
from sessionrank_models.config import Config

MAX_FEATURES = 100


class ImpressionColumns(Config):
    """Columns of a flat table by name, in any letter case or spacing. Usual names need not be given."""

    session: str | None = None
    """The session id."""
    query: str | None = None
    """The text of the query."""
    id: str | None = None
    """The result's id."""
    title: str | None = None
    """Its title."""
    text: str | None = None
    """Its snippet or body."""
    clicked: str | None = None
    """Whether it was clicked. Empty means not observed."""
    grade: str | None = None
    """Its relevance, from 0. Empty means not judged."""
    rank: str | None = None
    """Its place in the list. Without one, the order of the rows."""
    query_id: str | None = None
    """An id of the query, which qrels may name."""
    turn: str | None = None
    """A number that orders a session's queries."""
    time: str | None = None
    """When the query was made."""
    topic: str | None = None
    """A group of sessions that must not be split, such as the task that they were given."""
    features: list[str] = Field(default=[], max_length=MAX_FEATURES)
    """Columns of numbers that the second stage reads, such as the engine's score or a price."""


class SearchLogOptions(TableOptions):
    qrels: str | None = None
    """Relevance judgments, by query or by topic. By default a file beside the logs that is named like them."""
    columns: ImpressionColumns = ImpressionColumns()
    """Which column of a flat table holds what."""
    time_format: str | None = None
    """For a flat table: a `strptime` pattern, or the unit of numbers (`s`, `ms`, `us`, `ns` or `excel`)."""
