"""Click logs: `plan_log` decides how to read one, and `read_events` streams the events of each file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sessionrank.data.logs.events import EVENT_SCHEMA, LogFile, read_events
    from sessionrank.data.logs.plan import Log, plan_log

__all__ = ["EVENT_SCHEMA", "Log", "LogFile", "plan_log", "read_events"]


def __getattr__(name: str) -> Any:
    # Lazy, so that checking a job, which needs only `options`, does not wait for Arrow.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'plan' if name in ('Log', 'plan_log') else 'events'}"), name)
