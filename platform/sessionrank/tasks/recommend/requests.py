"""What a `recommend` model can be asked."""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, StrictBool, Tag, model_validator

from sessionrank.tasks.model import MAX_ID_CHARACTERS, MAX_LIST, Id, K, Request, plain

MAX_CONDITIONS = 32
Ids = Annotated[list[Id], Field(max_length=MAX_LIST)]
Text = Annotated[str, Field(strict=True, max_length=MAX_ID_CHARACTERS)]
Whole = Annotated[int, Field(strict=True, ge=-(2**63), le=2**64)]
Value = Annotated[
    Text | StrictBool | Whole | Annotated[float, Field(strict=True, allow_inf_nan=False)], BeforeValidator(plain)
]
Values = Annotated[list[Value], Field(max_length=MAX_LIST)]


class Click(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Id
    event: Id | None = None
    """Its type, as the log spells it, in any letter case."""
    time: datetime | None = None
    """ISO 8601, or seconds or milliseconds since 1970. Without a zone it is UTC."""


def _kind(value: Any) -> str:
    return "click" if isinstance(value, dict | Click) else "id"


Clicks = Annotated[
    list[Annotated[Annotated[Id, Tag("id")] | Annotated[Click, Tag("click")], Discriminator(_kind)]],
    Field(max_length=MAX_LIST),
]


class Condition(BaseModel):
    """On one column of the item table. A value, or a list of values, stands for `in`."""

    model_config = ConfigDict(extra="forbid")

    in_: Values | None = Field(None, alias="in")
    not_in: Values | None = None
    all: Values | None = None
    gt: Value | None = None
    gte: Value | None = None
    lt: Value | None = None
    lte: Value | None = None

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return {"in": given if isinstance(given, list | tuple | set) else [given]}
        operators = [field.alias or name for name, field in cls.model_fields.items()]
        if unknown := [str(name)[:60] for name in given if name not in operators]:
            raise ValueError(f"{unknown[0]!r} is no operator; use {', '.join(operators)}")
        return given


Filter = dict[
    Text, Annotated[Condition | None, BeforeValidator(plain, json_schema_input_type=Condition | Value | Values | None)]
]


class Constrained(Request):
    exclude: Ids = Field(default_factory=list)
    """Items never to return."""
    filter: Filter = Field(default_factory=dict, max_length=MAX_CONDITIONS)
    """Return only items that meet all these conditions on columns of the item table."""
    max_per: dict[Text, K | None] = Field(default_factory=dict, max_length=MAX_CONDITIONS)
    """Return at most so many items with one value of such a column."""


class RecommendRequest(Constrained):
    model_config = ConfigDict(json_schema_extra={"examples": [{"items": ["sku-1", "sku-7"], "k": 10}]})

    items: Clicks
    """The session so far, oldest first: ids, or clicks with their event type and time."""
    earlier: Clicks = Field(default_factory=list)
    """The user's clicks before this session, for a model that was trained with `data.history=user`."""
    exclude_seen: StrictBool = False
    """Do not return the session's own items."""
    candidates: Ids | None = None
    """Return only these items."""

    def as_logged(self, now: datetime) -> dict[str, Any]:
        """The latest click, as a row of a click log. Calls for one page share their minute, and so read as copies."""
        last = self.items[-1] if self.items else None
        item, event, time = (last.id, last.event, last.time) if isinstance(last, Click) else (last, None, None)
        time = time.replace(tzinfo=time.tzinfo or UTC) if time else now.replace(second=0, microsecond=0)
        row = {"item_id": item, "position": len(self.items), "timestamp": time.isoformat(timespec="milliseconds")}
        return row | ({"event_type": event} if event else {})


class SimilarRequest(Constrained):
    model_config = ConfigDict(json_schema_extra={"examples": [{"item": "sku-1", "k": 10}]})

    item: Id

    def as_logged(self, now: datetime) -> dict[str, Any]:
        return {"item_id": self.item}
