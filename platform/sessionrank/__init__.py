"""Turn session logs into a ranking service. Each name is imported on first use: Ray and torch are slow to load."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sessionrank.errors import SessionRankError

if TYPE_CHECKING:
    from sessionrank.evaluation.comparison import compare
    from sessionrank.job.inspection import inspect
    from sessionrank.job.runner import Run, evaluate, run
    from sessionrank.job.schema import Job
    from sessionrank.job.submission import submit
    from sessionrank.serving.batch import predict
    from sessionrank.serving.model import load

__all__ = ["Job", "Run", "SessionRankError", "compare", "evaluate", "inspect", "load", "predict", "run", "submit"]

_MODULES = {
    "Job": "job.schema",
    "Run": "job.runner",
    "compare": "evaluation.comparison",
    "evaluate": "job.runner",
    "inspect": "job.inspection",
    "load": "serving.model",
    "predict": "serving.batch",
    "run": "job.runner",
    "submit": "job.submission",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
