"""What a `recommend` model can be asked."""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Discriminator, Field, StrictBool, Tag

from sessionrank.tasks.conditions import Constrained, Ids
from sessionrank.tasks.model import MAX_LIST, Id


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
