"""The base of every group of settings."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

Space = dict[str, dict[str, list[Any]]]
"""Job keys, each with the values to search, as `tune.space` spells them."""


class Config(BaseModel):
    """Frozen settings that refuse unknown keys. A field's docstring is its entry in the manual."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    SPACE: ClassVar[Space] = {}
    """For a model, what `tune.trials=N` alone searches."""
