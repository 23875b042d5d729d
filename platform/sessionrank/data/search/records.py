"""A logged search session. Every reader gives this form, and a line of our own JSON Lines is exactly it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated, Any, Self, cast

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from sessionrank.config.search_log import MAX_FEATURES
from sessionrank.errors import SessionRankError, first_fault
from sessionrank_models.search.cases import MAX_CHARACTERS, Document

MAX_QUERIES = 10_000
MAX_RESULTS = 1000
NO_ID, UNLISTED = "result without an id", "click on a rank that is not listed"


def _digits(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _nan_as_none(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _is_pairs(value: Any) -> bool:
    """As Parquet gives a map."""
    return isinstance(value, list) and all(isinstance(pair, tuple) for pair in value)


def tidy(text: str) -> str:
    """Runs of white space become one space, and the end of a very long text is not read."""
    return " ".join(text[: 4 * MAX_CHARACTERS].split())[:MAX_CHARACTERS]


Name = Annotated[str, Field(min_length=1, max_length=2048), BeforeValidator(_digits)]
Text = Annotated[
    str,
    BeforeValidator(lambda value: "" if value is None else _digits(value)),
    AfterValidator(tidy),
]
Time = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]
Grade = Annotated[float, Field(allow_inf_nan=False), AfterValidator(lambda grade: max(grade, 0.0))]
Number = Annotated[Annotated[float, Field(allow_inf_nan=False)] | None, BeforeValidator(_nan_as_none)]
Features = Annotated[
    dict[Name, Number],
    Field(max_length=MAX_FEATURES),
    BeforeValidator(lambda given: {} if given is None else dict(given) if _is_pairs(given) else given),
    AfterValidator(lambda given: {name: value for name, value in given.items() if value is not None}),
]
"""A missing value is left out."""


class Result(BaseModel):
    id: Name = Field(validation_alias=AliasChoices("id", "doc_id", "docid"))
    title: Text = ""
    text: Text = Field("", validation_alias=AliasChoices("text", "snippet"))
    clicked: bool | None = Field(None, validation_alias=AliasChoices("clicked", "click"))
    grade: Annotated[Grade | None, BeforeValidator(_nan_as_none)] = Field(
        None, validation_alias=AliasChoices("grade", "relevance", "label")
    )
    features: Features = Field(default_factory=dict)

    def document(self, clicked: bool | None = None) -> Document:
        return Document(self.id, self.title, self.text, clicked, cast("dict[str, float]", self.features))


class Query(BaseModel):
    query: Text
    id: Name | None = Field(None, validation_alias=AliasChoices("id", "query_id"))
    time: Time | None = Field(None, validation_alias=AliasChoices("time", "timestamp"))
    results: list[Result] = Field(default_factory=list, max_length=MAX_RESULTS)
    judged: list[Grade] | None = None
    """The grades above 0 of all judged documents, listed or not."""

    @model_validator(mode="after")
    def _each_result_once(self) -> Self:
        """A result that is listed again keeps its first place, with any click or grade that it got."""
        firsts: dict[str, Result] = {}
        for result in self.results:
            first = firsts.setdefault(result.id, result)
            first.clicked = result.clicked or first.clicked
            first.grade = result.grade if first.grade is None else first.grade
        self.results = list(firsts.values())
        return self


class Session(BaseModel):
    session: Name = Field(validation_alias=AliasChoices("session", "session_id"))
    topic: Name | None = None
    time: Time | None = Field(None, validation_alias=AliasChoices("time", "timestamp"))
    queries: list[Query] = Field(max_length=MAX_QUERIES)
    """Oldest first."""
    skipped: dict[str, int] = Field(default_factory=dict, exclude=True)
    """What its reader left out, by reason."""

    @property
    def start(self) -> datetime | None:
        return self.time or next((query.time for query in self.queries if query.time), None)


@contextmanager
def checking(place: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise SessionRankError(f"{place}: {first_fault(error)}") from None
