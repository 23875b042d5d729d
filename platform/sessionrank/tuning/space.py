"""The configs that a job's tuning may try."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sessionrank.config import settings
from sessionrank.config.job import Job, load_job
from sessionrank.config.sections import TrainConfig
from sessionrank.config.tune import MAX_TRIALS, Range
from sessionrank.errors import SessionRankError

FIXED_KEYS = (*(f"train.{key}" for key in (*TrainConfig.OPERATIONAL, "init_from", "refresh")), "rerank.name")
"""Tuning cannot choose these. Every run judges for itself whether its ELM helps."""
Point = dict[str, Any]
"""A value for each tuned key."""


@dataclass(frozen=True)
class SearchSpace:
    job: Job
    ranges: Mapping[str, Range]

    @classmethod
    def of(cls, job: Job) -> "SearchSpace":
        """The job's space, or its model's own. What is wrong with it is refused."""
        reranks = job.rerank.name != "none"
        own = {key: Range.model_validate(r) for key, r in job.model.SPACE.items() if reranks or "rerank." not in key}
        space = cls(job, job.tune.space or own)
        if not space.ranges:
            raise SessionRankError(f"model.name={job.model.name} has no keys to tune; set tune.space")
        if getattr(job.data, "folds", None):
            raise SessionRankError("tuning cannot go with data.folds, where each fold validates on another's test")
        if space.reranks and not reranks:
            raise SessionRankError("tune.space has rerank keys, but rerank.name is none")
        if not (job.tune.trials or job.tune.minutes) and not (space.is_grid and space.grid_size < MAX_TRIALS):
            raise SessionRankError(f"set tune.trials or tune.minutes; only a grid under {MAX_TRIALS:,} needs neither")
        for key, values in space.ranges.items():
            space._check(key, values)
        return space

    @property
    def reranks(self) -> bool:
        """Whether trials must go on through the re-ranker."""
        return any(key.startswith("rerank.") for key in self.ranges)

    @property
    def shares_first_stage(self) -> bool:
        return all(key.startswith("rerank.") for key in self.ranges)

    @property
    def is_grid(self) -> bool:
        return all(values.grid for values in self.ranges.values())

    @property
    def grid_size(self) -> int:
        return math.prod(len(values.grid) for values in self.ranges.values() if values.grid)

    @property
    def default(self) -> Point:
        return self.point_of(self.job)

    def point_of(self, job: Job) -> Point:
        values = dict(settings.flattened(job.model_dump(mode="json")))
        return {key: values.get(key) for key in self.ranges}

    def grid_point(self, number: int) -> Point:
        point = {}
        for key, values in reversed(list(self.ranges.items())):
            if values.grid:
                number, at = divmod(number, len(values.grid))
                point[key] = values.grid[at]
        return point

    def job_at(self, point: Point) -> Job:
        given = self.job.model_dump()
        given["model"] = self.job.model.model_dump(exclude_defaults=True) | {"name": given["model"]["name"]}
        for key, value in point.items():
            given = settings.merged(given, settings.nested(key, value))
        return load_job(given)

    def _check(self, key: str, values: Range) -> None:
        if key in FIXED_KEYS or key.partition(".")[0] not in ("model", "train", "rerank") or "." not in key:
            raise SessionRankError(f"tune.space: {key} cannot be tuned; the model, its training and the ELM can")
        middle = [values.values[0] + (values.values[1] - values.values[0]) / math.pi] if values.is_real else []
        for value in [*values.values, *middle]:
            try:
                self.job_at({key: value})
            except SessionRankError as error:
                # A fault of the section is a clash with another key, which may be tuned too.
                if key.endswith(".name") or not str(error).startswith(f"{key.partition('.')[0]}: "):
                    raise SessionRankError(f"tune.space: {error}") from None
