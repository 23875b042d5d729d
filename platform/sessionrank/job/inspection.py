"""`inspect`: how a job would read a click log. It loads neither Ray nor torch."""

from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from sessionrank.data.inspection import inspect_log
from sessionrank.job import settings
from sessionrank.storage import PathLike, local_path
from sessionrank.tasks.recommend.config import ClickData


def inspect(path: PathLike, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Counts, columns and first sessions of a log. `overrides` are a job's `data.key=value` words."""
    given = settings.parse_words(word if word.startswith("data.") else f"data.{word}" for word in overrides)
    try:
        data = ClickData.model_validate(given.get("data", {}) | {"path": str(local_path(path))})
    except ValidationError as error:
        raise settings.explain(error, settings.dotted_keys(ClickData, "data."), "data.") from None
    return inspect_log(data.path, data)
