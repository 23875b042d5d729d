"""The typed job."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, ValidationError, ValidationInfo, field_validator

from sessionrank.config import settings
from sessionrank.config.plugins import model_type
from sessionrank.config.recommend import ClickData, ClickRerank
from sessionrank.config.rerank import ListData, ListRerank
from sessionrank.config.search import SearchData, SearchRerank
from sessionrank.config.sections import EvaluationConfig, TrackingConfig, TrainConfig
from sessionrank.config.tune import TuneConfig
from sessionrank.errors import SessionRankError
from sessionrank.storage import PathLike, reach
from sessionrank_models.config import Config
from sessionrank_models.registry import TaskName

SECTIONS: dict[str, dict[str, type[Config]]] = {
    "recommend": {"data": ClickData, "rerank": ClickRerank},
    "search": {"data": SearchData, "rerank": SearchRerank},
    "rerank": {"data": ListData, "rerank": ListRerank},
}


class Job(Config):
    """All that decides a run. The task gives the keys of `data` and `rerank`, and `model.name` those of `model`.

    >>> Job(data={"path": "clicks.csv"}, model={"layers": 2}).model.name
    'mhgnn-li'
    """

    task: TaskName = "recommend"
    """What is ranked."""
    data: Any = Field(default={}, validate_default=True)
    model: Any = Field(default={}, validate_default=True)
    train: TrainConfig = TrainConfig()
    tune: TuneConfig = TuneConfig()
    rerank: Any = Field(default={}, validate_default=True)
    evaluation: EvaluationConfig = EvaluationConfig()
    tracking: TrackingConfig = TrackingConfig()

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)

    @field_validator("data", "model", "rerank", mode="before")
    @classmethod
    def _typed_by_task(cls, value: Any, info: ValidationInfo) -> Any:
        if "task" not in info.data:
            return None
        if isinstance(value, Config):
            value = value.model_dump(exclude_unset=True) | value.model_dump(include={"name"})
        return section_type(info.data["task"], str(info.field_name), value).model_validate(value)


def section_type(task: str, name: str, section: Any) -> type[Config]:
    """The type of a task's `data` or `rerank` section, or the one that a `model` section names."""
    if name != "model":
        return SECTIONS[task][name]
    if not isinstance(section, Mapping):
        raise ValueError("should be a section, such as model.name=NAME")
    try:
        return model_type(task, section.get("name"))
    except SessionRankError as error:
        raise ValueError(error) from None


def given_settings(job: Job | Mapping[str, Any] | PathLike | None, overrides: settings.Overrides) -> settings.Settings:
    """Those that a job and its overrides name, with absolute paths."""
    if isinstance(job, Job):
        job = job.model_dump(exclude_unset=True)
    elif job is not None and not isinstance(job, Mapping):
        job = settings.read_settings(reach(job))
    return settings.with_absolute_paths(settings.merged(job or {}, settings.parse(overrides)), Path.cwd())


def load_job(job: Job | Mapping[str, Any] | PathLike | None, overrides: settings.Overrides = ()) -> Job:
    """A checked job with absolute paths."""
    given = given_settings(job, overrides)
    try:
        return Job.model_validate(given)
    except ValidationError as error:
        raise settings.explain(error, _keys(given)) from None


def _keys(given: Mapping[str, Any]) -> list[str]:
    keys = list(settings.dotted_keys(Job))
    with suppress(ValueError, KeyError, TypeError):  # the task or the model's name may itself be the fault
        for name in ("data", "rerank", "model"):
            keys += settings.dotted_keys(
                section_type(given.get("task", "recommend"), name, given.get(name, {})), f"{name}."
            )
    return keys
