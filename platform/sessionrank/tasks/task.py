"""The questions that the pipeline asks a task."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from sessionrank import storage
from sessionrank.artifacts.model_folder import ELM, SEEN, WEIGHTS, ModelFolder, writing_model_folder
from sessionrank.artifacts.tensors import is_finite, save_elm
from sessionrank.config.job import Job
from sessionrank.config.plugins import plugin_of
from sessionrank.errors import SessionRankError
from sessionrank.evaluation import graded
from sessionrank.logger import Update
from sessionrank.tasks.ranker import Ranker
from sessionrank.training.examples import Builder
from sessionrank.training.phases import Validator
from sessionrank_models.arrays import Array
from sessionrank_models.rerank.elm import Elm

Shards = Sequence[Any]
"""Pieces of a task's data. Each is a unit of parallel work."""
Scored = Any
"""Held-out examples with each system's scores. It has `concat(parts)` and `served_by(system)`."""
REPEATS = 0.05
"""Short lists and sessions recur by chance, so this share of a held-out part may."""


@dataclass(frozen=True)
class Split:
    name: str
    train: Shards
    validation: Shards = ()
    test: Shards = ()


@dataclass(frozen=True)
class Fitted:
    elm: Elm | None
    validation: Scored
    notes: Mapping[str, Any] = field(default_factory=dict)
    """Further sections of `metrics.json`."""


class Task(ABC):
    METRIC: ClassVar[str]
    """What validation scores."""
    BASELINE: ClassVar[str]
    CUTOFFS: ClassVar[tuple[int, ...]] = graded.CUTOFFS
    RANKER: ClassVar[type[Ranker]]
    SURE_LEAD: ClassVar[float] = 1
    """By how many standard errors another system must lead the two stages on validation, to be served."""
    UNIT: ClassVar[str] = "sessions"
    READING: ClassVar[str] = "Building sessions"
    REFRESHES: ClassVar[bool] = False
    """Whether the model goes on to learn the validation part, and a test part that was cut from the same log."""
    MAY_REPEAT: ClassVar[bool] = True
    """Whether a part that was cut from the training data can still repeat it."""

    def __init__(self, job: Job, folder: Path) -> None:
        self.job, self.data, self.folder = job, job.data, folder
        """`folder` holds first stages, and whatever depends on them."""

    @property
    def cutoffs(self) -> list[int]:
        return sorted({*(self.job.evaluation.cutoffs or self.CUTOFFS), int(self.METRIC.partition("@")[2])})

    @property
    def code_version(self) -> str:
        """Of a plug-in's model, whose examples may change with its code."""
        return plugin.version if (plugin := plugin_of(self.job.model)) else ""

    def under(self, job: Job, folder: Path) -> Self:
        """The same data under other `model`, `train` and `rerank` keys."""
        other = copy.copy(self)
        other.job, other.folder = job, folder
        return other

    @abstractmethod
    def input_files(self) -> dict[str, Sequence[storage.PathLike]]:
        """Every file that the job reads, by job key. It refuses what can be refused quickly."""

    def check_warm_start(self, earlier: ModelFolder) -> None:
        raise SessionRankError(f"train.init_from does not apply to the {self.job.task} task")

    @abstractmethod
    def preparation(self) -> tuple[str, int, dict[str, Any]]:
        """What prepared data is called, the version of its files, and the `data` settings that it depends on."""

    @abstractmethod
    def prepare(self, folder: Path, earlier: ModelFolder | None) -> None:
        """Read the inputs, cut them into parts, and write these to the folder."""

    @abstractmethod
    def open(self, folder: Path) -> dict[str, Shards]:
        """The parts that have data: `train`, `validation` and `test`, or `fold-1` and so on."""

    @abstractmethod
    def read_test(self, model: ModelFolder) -> Shards:
        """All of `data.path`, as a saved model's test part."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The `data` section of `metrics.json`."""

    def check_split(self, split: Split) -> None:  # noqa: B027
        """Refuse one that cannot be learnt or judged."""

    def digests(self, shard: Any) -> Array:
        """A number for each session or list, by its content. 0 for one that is too plain to be told by it."""
        raise NotImplementedError

    def overlap(self, shards: Shards, learnt: Shards | ModelFolder) -> str | None:
        """How the shards overlap what a model learns from, if they do."""
        if isinstance(learnt, ModelFolder):
            seen = storage.read_arrays(learnt.path / SEEN)["digests"]
        else:
            seen = self._all_digests(learnt)
        repeated = np.isin(own := self._all_digests(shards), seen) & (own != 0)
        return (
            f"repeats {repeated.sum():,} {self.UNIT} that the model learns from" if repeated.mean() > REPEATS else None
        )

    def without_seen(self, split: Split, earlier: ModelFolder) -> Split:
        """For a warm start: its validation part less what the earlier model has learnt."""
        raise NotImplementedError

    def continues(self) -> bool:
        """Whether this is a warm start on data that is all new to the earlier model."""
        return False

    def has_features_of(self, earlier: ModelFolder) -> bool:
        """For a warm start: whether the second stage has the features that the earlier model's had."""
        raise NotImplementedError

    def size_of(self, shards: Shards) -> int:
        """For a warm start: the examples in a held-out part."""
        raise NotImplementedError

    def with_previous(self, scored: Scored, earlier: ModelFolder, update: Update) -> Scored:
        """For a warm start: with the system `previous`, which is the earlier model on the same examples."""
        raise NotImplementedError

    def lasting_settings(self) -> dict[str, Any]:
        """The sections that a warm start inherits, besides `model`. Empty for a task without warm starts."""
        return {}

    @abstractmethod
    def first_stage(self, split: Split) -> Any:
        """A `Ranker` with all that is counted or solved on the training part. A network is not trained yet."""

    @abstractmethod
    def examples(self, ranker: Any, split: Split) -> tuple[Path, Sequence[Builder]]:
        """A folder for the training examples, named by all that they depend on, and what makes each shard."""

    @abstractmethod
    def validator(self, ranker: Any, shards: Shards, rank: int, workers: int) -> Validator: ...

    @abstractmethod
    def fit_elm(self, ranker: Any, split: Split, update: Update) -> Fitted: ...

    def pooled_elm(self, ranker: Any, folds: Sequence[Fitted]) -> Elm | None:
        """One ELM on all folds' validation lists, each scored by a first stage that had not learnt from it."""
        raise NotImplementedError

    @abstractmethod
    def score(self, work: Sequence[tuple[Any, Shards]], update: Update, test: bool) -> list[Scored]:
        """Each ranker's shards under all its systems."""

    @abstractmethod
    def contenders(self, scored: Scored) -> dict[str, Array]:
        """`METRIC` on each example, for each system that may be served."""

    @abstractmethod
    def report(self, scored: Scored, results: Path | None = None) -> dict[str, Any] | None:
        """The `test` or `validation` section of `metrics.json`, or None if nothing can be judged.

        For a test, each example's figures go to `results`.
        """

    def remarks(self, ranker: Any, validation: Mapping[str, Any] | None, training: Mapping[str, Any]) -> list[str]:
        """What else a user should know of the model that is served."""
        return []

    @abstractmethod
    def reading_keys(self) -> set[str]:
        """The `data` keys with which a saved model reads new data."""

    def write_coverage(self, learnt: Shards, earlier: ModelFolder | None, folder: Path) -> dict[str, Any]:
        """Write what `overlap` needs of a saved model. Returns its entries in the manifest."""
        storage.write_arrays(folder / SEEN, {"digests": np.unique(self._all_digests(learnt))})
        return {}

    def scorecard(self, validation: Mapping[str, Any], earlier: ModelFolder | None) -> dict[str, Any]:
        """What `promote` compares. As a multiple of the baseline's score, it holds across days."""
        score, yardstick = (validation["systems"][name][self.METRIC] for name in ("final", self.BASELINE))
        figures = {"score": score, "high": validation["intervals"]["final"][self.METRIC][1], "yardstick": yardstick}
        if earlier and (previous := validation["systems"].get("previous")):
            figures["previous"] = {"version": earlier.version, "score": previous[self.METRIC]}
        return {"metric": self.METRIC, "baseline": self.BASELINE} | figures

    def save(
        self, ranker: Ranker, learnt: Shards, earlier: ModelFolder | None, notes: Mapping[str, Any], path: Path
    ) -> None:
        """The `notes` go into the manifest."""
        manifest = {"task": self.job.task, "model": ranker.config.model_dump(mode="json"), "served": ranker.served}
        manifest["data"] = self.data.model_dump(mode="json", include=self.reading_keys())
        manifest |= notes
        if plugin := plugin_of(ranker.config):
            manifest["plugin"] = plugin.origin
        with writing_model_folder(path, manifest) as draft:
            manifest |= ranker.write(draft) | self.write_coverage(learnt, earlier, draft)
            if ranker.weights:
                storage.copy(ranker.weights, draft / WEIGHTS)
            if ranker.elm:
                save_elm(draft / ELM, ranker.elm, checked=False)
            if not all(map(is_finite, draft.glob("*.safetensors"))):
                raise SessionRankError(
                    "the model has weights that are not finite, so it is not saved; lower train.learning_rate"
                )

    def _all_digests(self, shards: Shards) -> Array:
        return np.concatenate([self.digests(shard) for shard in shards])
