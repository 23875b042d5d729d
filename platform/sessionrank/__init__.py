"""Turn session logs into a ranking service. Each name is imported on first use: Ray and torch are slow to load."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sessionrank.errors import SessionRankError

if TYPE_CHECKING:
    from sessionrank.api.catalogue import export, update
    from sessionrank.api.comparison import compare
    from sessionrank.api.inspection import inspect
    from sessionrank.api.prediction import predict
    from sessionrank.api.results import Run
    from sessionrank.api.runs import evaluate, run
    from sessionrank.api.submission import submit
    from sessionrank.config.job import Job
    from sessionrank.config.plugins import register
    from sessionrank.tasks.model import load

__version__ = "0.2.0"
__all__ = [
    "Job", "Run", "SessionRankError", "compare", "evaluate", "export", "inspect", "load", "predict", "register",
    "run", "submit", "update",
]  # fmt: skip

_MODULES = {
    "Job": "config.job",
    "Run": "api.results",
    "compare": "api.comparison",
    "evaluate": "api.runs",
    "export": "api.catalogue",
    "inspect": "api.inspection",
    "load": "tasks.model",
    "predict": "api.prediction",
    "register": "config.plugins",
    "run": "api.runs",
    "submit": "api.submission",
    "update": "api.catalogue",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
