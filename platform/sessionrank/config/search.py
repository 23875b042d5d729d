"""The `data` and `rerank` sections of a `search` job."""

from typing import Annotated, Literal

from pydantic import Field

from sessionrank.config.items import ItemOptions
from sessionrank.config.search_log import SearchLogOptions
from sessionrank.config.sections import DataConfig, RerankConfig
from sessionrank_models.config import Config

Labels = Literal["clicks", "grades"]
Chance = Annotated[float, Field(gt=0, le=1)]


class Protocol(Config):
    """Which queries are evaluated, and how. It is recorded with the metrics."""

    protocol: Literal["all", "with_history", "foss", "poss"] = "all"
    """The queries that count: every one, all but a session's first, its last (FOSS), or its unobserved ones (POSS)."""
    observed: Annotated[int, Field(ge=1)] | None = None
    """For POSS, how many first queries are seen. By default those before the log's clicks end, or else half."""
    evaluate_on: Labels | Literal["auto"] = "auto"
    """The labels of the test part. `auto` is grades if it has any."""
    unjudged: Literal["irrelevant", "skip"] = "irrelevant"
    """With grades as labels, whether a result that has none counts as 0 or is left out of its list."""
    gain: Literal["exponential", "linear"] = "exponential"
    """What a grade g is worth in nDCG and the session metrics: 2^g − 1, or g."""
    ideal: Literal["judged", "list"] = "judged"
    """Whether nDCG's ideal order and MAP's count come from all judged documents, or from those in the list."""
    forgetting: float = Field(1.0, ge=0)
    """λ of RS-DCG and RS-RBP: how fast a session's earlier queries fade."""


class SearchData(DataConfig, Protocol, ItemOptions, SearchLogOptions):
    items: str | None = None
    """A table with a row for each document. Logs and requests may then give a result by its id alone."""
    text_encoder: str = Field("auto", min_length=1)
    """The sentence encoder that compares candidates with the session: a name on the hub, a folder, or `none`. `auto`
    goes by the alphabet as for `recommend`, and is `none` unless `model.encoder` is a name on the hub."""
    propensities: Literal["auto", "none"] | Annotated[tuple[Chance, ...], Field(min_length=1, max_length=1000)] = "auto"
    """The chance that a result is looked at, for each rank from the top, such as `[1, 0.6, 0.4]`. A click counts one
    over that. `auto` estimates it from the training part, and `none` takes clicks as they are."""
    split: Literal["auto", "time", "topic", "given"] = "auto"
    """Hold back the latest sessions, or whole topics. `auto` is by topic if every session has one.

    `given` is `auto`, but lets a given validation or test set be from the training period."""
    validation_limit: int = Field(5000, ge=1)
    """The most queries that the validation share may come to."""
    folds: Annotated[int, Field(ge=3, le=20)] | None = None
    """Cross-validate over this many parts, report them pooled, and save a model that is trained on all."""
    train_on: Labels | Literal["auto"] = "auto"
    """The labels of training and validation. `auto` is grades, unless twice as many queries have clicks."""
    cache: str | None = None
    """A folder in which runs share prepared data. By default each run keeps its own."""


class SearchRerank(RerankConfig):
    depth: int = Field(5, ge=1, le=500)
    """The untrained encoder reads so many of the best candidates by a cheap score, and the network twice as many."""
    history: bool = True
    """Off, the second stage reads nothing of the session before the query, which shows what that adds."""
    memory: bool = True
    """Whether it reads how often the query led to each document in earlier sessions."""
    position: bool = False
    """Make the given order of the candidates a feature. Clicks follow that order, so it flatters the figures."""
    ridge_factors: tuple[Annotated[float, Field(gt=0)], ...] = Field((2, 8), min_length=1)
    """Multiples of `ridge` to try. Cross-validation within the re-ranker's lists picks one."""
