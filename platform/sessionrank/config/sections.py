"""The sections of a job that all tasks share."""

import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from sessionrank_models.config import Config
from sessionrank_models.rerank.config import ElmConfig

Count = Annotated[int, Field(ge=1)]


class DataConfig(Config):
    path: str
    """The input: a file, folder or glob."""
    validation_path: str | None = None
    """A given validation set. Without one, the latest training data is held back."""
    test_path: str | None = None
    """A given test set, used as it is. Without one, the latest data is held back."""
    test_fraction: float = Field(0.1, ge=0, lt=1)
    """The share of the examples, queries or lists to test on. 0 keeps nothing back."""
    validation_fraction: float = Field(0.1, gt=0, lt=1)
    """The share to validate on."""

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if getattr(self, "folds", None) and len(self.paths) > 1:
            raise ValueError("folds cannot go with validation_path or test_path")
        if self.test_fraction + self.validation_fraction >= 1:
            raise ValueError("test_fraction and validation_fraction leave nothing to train on")
        return self

    @property
    def paths(self) -> dict[str, str]:
        """Those that are given, by job key."""
        return {f"data.{key}": path for key in ("path", "validation_path", "test_path") if (path := getattr(self, key))}


class TrainConfig(Config):
    OPERATIONAL: ClassVar[tuple[str, ...]] = ("workers", "device", "cuda_graphs", "checkpoint_seconds", "wait_minutes")
    """The keys that say how a job runs, and not what it learns."""

    workers: Count | Literal["auto"] = "auto"
    """DDP workers, which share each batch. `auto` is one for each GPU or, without any, for each 8 cores."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` trains on GPUs if the machine has any, or the cluster may start any. `gpu` never trains without one."""
    epochs: Annotated[int, Field(ge=0)] | Literal["auto"] = "auto"
    """The most passes over the training data. `auto` is 5 for `recommend` (2 on new days), 3 for BERT and else 10.
    With 0, `coca` or `hba` stays the cross-encoder that it starts as, and only the second stage learns."""
    batch_size: Count | Literal["auto"] = "auto"
    """Examples in a step, over all workers. `auto` grows with the log: 64 to 1,024 clicks, or 8 to 64 queries."""
    learning_rate: Annotated[float, Field(gt=0, le=10)] | Literal["auto"] = "auto"
    """Adam's first rate. `auto` is 0.005 for `recommend`, 0.00003 for BERT and 0.002 for other search models."""
    schedule: Literal["linear", "constant"] = "linear"
    """Whether the rate falls to 0 at the last step."""
    weight_decay: float = Field(0.0, ge=0)
    """L2 regularisation."""
    patience: Count = 2
    """Stop after this many epochs without a better validation score. The best epoch is kept."""
    refresh: bool = True
    """For `recommend`: once validation has chosen everything, train briefly on its period and index its sessions.
    Once the test figures are fixed, do the same with the test period, unless it is a given `data.test_path`."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` mixes in bfloat16 where the processor has instructions for it."""
    cuda_graphs: bool = True
    """Whether one GPU replays a next-item network's step as a CUDA graph."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Decides the initial weights and every random draw."""
    init_from: str | None = None
    """For `recommend`: a model to go on from. The job inherits its settings, weights, items and index."""
    checkpoint_seconds: float = Field(120, ge=0)
    """Within an epoch, save a checkpoint this often."""
    wait_minutes: float = Field(20, gt=0)
    """On a cluster, how long to wait for the nodes that the job needs."""


class RerankConfig(ElmConfig):
    name: Literal["elm", "none"] = "elm"
    """The second stage. With `none` the job's model is served, whatever the baselines do."""


class EvaluationConfig(Config):
    cutoffs: Annotated[tuple[Annotated[int, Field(ge=1, le=1000)], ...], Field(min_length=1, max_length=20)] | None = (
        None
    )
    """The k of the metrics. By default 5, 10 and 20 for clicks, and 1, 3, 5 and 10 for lists. Validation's is added."""


class TrackingConfig(Config):
    mlflow: str | None = None
    """The URI of an MLflow server. Its credentials come from MLflow's own variables."""
    experiment: str = "sessionrank"
    """The MLflow experiment that the run goes into."""

    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        if re.search("://[^/]*@", self.mlflow or ""):
            raise ValueError("mlflow would be saved with its password; use MLFLOW_TRACKING_USERNAME and _PASSWORD")
        return self
