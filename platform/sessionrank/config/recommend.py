"""The `data` and `rerank` sections of a `recommend` job."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from sessionrank.config.click_log import EventType, LogOptions
from sessionrank.config.items import ItemOptions
from sessionrank.config.sections import DataConfig, RerankConfig
from sessionrank_models.rerank.config import ShortlistConfig


class ClickData(DataConfig, ItemOptions, LogOptions):
    split: Literal["time", "leave-one-out"] = "time"
    """`leave-one-out` tests on each session's last click and validates on the one before. It lets a model see other
    users' futures, so it is for comparing with papers."""
    history: Literal["session", "user"] = "session"
    """`user` also reads the user's latest 200 clicks from before the session."""
    event_weights: dict[EventType, Annotated[float, Field(ge=0, le=1000)]] = Field(default={})
    """What a target of each event type is worth, in training and in every choice. A type that is left out has 1."""
    use_events: bool = True
    """Whether the model reads each click's event type, if the log has several."""
    use_times: bool | Literal["auto"] = "auto"
    """Whether it reads the pauses between clicks. `auto` does if it reads event types or earlier sessions."""
    validation_fraction: float = Field(0.1, ge=0, lt=1)
    """The share of the examples to validate on. With 0, the last epoch is kept and there is no re-ranker."""
    validation_limit: int = Field(40_000, ge=1)
    """The most examples that this share may come to."""
    min_item_count: int = Field(1, ge=1)
    """Items with fewer training clicks are left out of the model. As targets they count as misses."""
    index_sessions: int = Field(2_000_000, ge=1)
    """How many of the latest training sessions the model's index holds."""
    cache: str | None = None
    """A folder in which runs share prepared data. By default each run keeps its own."""

    @field_validator("event_weights")
    @classmethod
    def _in_lower_case(cls, weights: dict[str, float]) -> dict[str, float]:
        return {event.strip().lower(): weight for event, weight in weights.items()}

    @model_validator(mode="after")
    def _holds_out_once(self) -> Self:
        if self.split == "leave-one-out" and len(self.paths) > 1:
            raise ValueError("split=leave-one-out cannot go with validation_path or test_path")
        if self.split == "leave-one-out" and self.history == "user":
            raise ValueError(
                "with split=leave-one-out, earlier sessions would show held-out clicks to training; "
                "name the user's column as data.columns.session instead of history=user"
            )
        return self


class ClickRerank(ShortlistConfig, RerankConfig):
    """The `rerank` section."""

    cold_weight: float = Field(1.2, gt=0, le=100)
    """What a cold target counts when the ELM is fitted. More puts cold items higher in the lists."""
