"""`inspect`: how a job would read a log. It does not load Ray."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sessionrank.api.frames import Table, as_file
from sessionrank.config import settings
from sessionrank.config.job import SECTIONS
from sessionrank.errors import SessionRankError
from sessionrank.storage import PathLike, path_of


def inspect(path: Table | PathLike, overrides: settings.Overrides = ()) -> dict[str, Any]:
    """Counts, columns and first sessions of a log or a table. `overrides` are a job's `task` and `data` keys."""
    keys = settings.dotted(overrides).items()
    given = settings.parse({key if key == "task" or key.startswith("data.") else f"data.{key}": v for key, v in keys})
    with as_file(path) as file:
        return _inspected(file, given)


def _inspected(path: PathLike, given: dict[str, Any]) -> dict[str, Any]:
    data = settings.with_absolute_paths(given, Path.cwd()).get("data", {}) | {"path": str(path_of(path))}
    if (task := str(given.get("task", "recommend"))) not in SECTIONS:
        raise SessionRankError("task should be recommend, search or rerank")
    try:
        section: Any = SECTIONS[task]["data"].model_validate(data)
    except ValidationError as error:
        raise settings.explain(error, settings.dotted_keys(SECTIONS[task]["data"], "data."), "data.") from None
    if task == "search":
        from sessionrank.data.search.inspection import inspect_search_log, item_table_of

        return inspect_search_log(section.path, section) | item_table_of(section)
    if task == "rerank":
        from sessionrank.data.lists.inspection import inspect_lists

        return inspect_lists(section)
    from sessionrank.data.inspection import inspect_log

    return inspect_log(section.path, section)
