"""The part of a request that says which items it allows."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, model_validator

from sessionrank.tasks.model import MAX_ID_CHARACTERS, MAX_LIST, Id, K, Request, plain

MAX_CONDITIONS = 32
Ids = Annotated[list[Id], Field(max_length=MAX_LIST)]
Text = Annotated[str, Field(strict=True, max_length=MAX_ID_CHARACTERS)]
Whole = Annotated[int, Field(strict=True, ge=-(2**63), le=2**64)]
Value = Annotated[
    Text | StrictBool | Whole | Annotated[float, Field(strict=True, allow_inf_nan=False)], BeforeValidator(plain)
]
Values = Annotated[list[Value], Field(max_length=MAX_LIST)]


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
