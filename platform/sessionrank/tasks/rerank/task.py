"""Ordering lists whose features the user brings, or that come from ratings."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np

from sessionrank import storage
from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.config.list_table import ListOptions
from sessionrank.config.sections import TrainConfig
from sessionrank.data.lists.files import input_files, read_parts
from sessionrank.data.lists.labelled import Labelled
from sessionrank.data.lists.movielens import movielens_files
from sessionrank.errors import SessionRankError
from sessionrank.evaluation.graded import has_relevant, list_metrics
from sessionrank.evaluation.lists import ANY_GRADE, ScoredLists
from sessionrank.logger import Update
from sessionrank.tasks.rerank import evaluation
from sessionrank.tasks.rerank.parts import later_ratings, list_parts, rating_parts
from sessionrank.tasks.rerank.ranker import ListRanker
from sessionrank.tasks.task import Fitted, Shards, Split, Task
from sessionrank.training.blocks import BLOCK_ROWS, blocks_in
from sessionrank.training.examples import Builder
from sessionrank.training.phases import Validator
from sessionrank_models.arrays import Array
from sessionrank_models.rerank.elm import Elm
from sessionrank_models.rerank.fitting import fit_elm
from sessionrank_models.rerank.lists import Lists, Sums
from sessionrank_models.rerank.network import ListNetwork, ListNetworkConfig, NetworkStage
from sessionrank_models.rerank.ranker import LinearConfig, top_rows
from sessionrank_models.rerank.ratings import BIAS, MOVIE_MEAN


class RerankTask(Task):
    METRIC = "ndcg@10"
    BASELINE = "best_feature"
    RANKER = ListRanker
    UNIT = "lists"
    READING = "Reading lists"

    trained_until: float | None

    def input_files(self) -> dict[str, Sequence[storage.PathLike]]:
        for key, value in () if isinstance(self.job.model, ListNetworkConfig) else self.job.train:
            is_set = value != TrainConfig.model_fields[key].default or f"train.{key}" in self.job.tune.space
            if is_set and key not in ("seed", "wait_minutes"):
                raise SessionRankError(
                    f"train.{key} does not apply to the linear ranker, which is solved and not trained"
                )
        return {key: input_files(path) for key, path in self.data.paths.items()}

    def preparation(self) -> tuple[str, int, dict[str, Any]]:
        return "lists", 1, self.data.model_dump(mode="json")

    def prepare(self, folder: Path, earlier: ModelFolder | None) -> None:
        """Lists are read straight into memory, by `open`."""

    def open(self, folder: Path) -> dict[str, Shards]:
        self._note_labels()
        parts, self.trained_until = rating_parts(self.data) if self.ratings else (list_parts(self.data), None)
        self.prepared, self.features = folder, next(iter(parts.values())).names
        self.sizes = {name: {"lists": len(part), "rows": len(part.lists.labels)} for name, part in parts.items()}
        return {name: [part] for name, part in parts.items()}

    def read_test(self, model: ModelFolder) -> Shards:
        self._note_labels()
        path, until = self.data.path, model.manifest["trained_until"]
        if self.ratings != (until is not None):
            raise SessionRankError(
                f"{path} is not of the kind that the model was trained on: ratings, or feature lists"
            )
        data = later_ratings(self.data, until) if self.ratings else Labelled.concat(read_parts(path, self.data))
        self.features = tuple(model.manifest["features"])
        return [data.with_features(self.features, path)]

    def summary(self) -> dict[str, Any]:
        return self.sizes

    def check_split(self, split: Split) -> None:
        for name, shards in (("training", split.train), ("validation", split.validation), ("test", split.test)):
            if shards and not any(has_relevant(shard.lists, self.relevant_from).any() for shard in shards):
                raise SessionRankError(
                    f"no list in the {name} part has a relevant row; check the labels, or set data.relevant_from"
                )

    def digests(self, shard: Labelled) -> Array:
        return np.where(shard.lists.lengths * len(shard.names) >= 32, shard.lists.digests(), np.uint64(0))

    def write_coverage(self, learnt: Shards, earlier: ModelFolder | None, folder: Path) -> dict[str, Any]:
        return super().write_coverage(learnt, earlier, folder) | {"trained_until": self.trained_until}

    def reading_keys(self) -> set[str]:
        return {*ListOptions.model_fields, "relevant_from", "list_size"}

    def first_stage(self, split: Split) -> ListRanker:
        train = Labelled.concat(split.train)
        blocks = blocks_in(train.lists)
        if self.ratings:
            baselines = {"bias": (train.names.index(BIAS), 1), "movie_mean": (train.names.index(MOVIE_MEAN), 1)}
        else:
            best = int(np.abs(agreement := blocks.sum(_agreement)[0]).argmax())
            baselines = {"best_feature": (best, 1 if agreement[best] >= 0 else -1)}
        config = self.job.model if isinstance(self.job.model, LinearConfig) else LinearConfig()
        linear = fit_elm(blocks, config.elm, self.job.train.seed, self.ratings)
        shape = {"features": train.names, "sparse": train.sparse, "depth": self.job.rerank.depth}
        return ListRanker(config=self.job.model, baselines=baselines, linear=linear, **shape)

    def examples(self, ranker: ListRanker, split: Split) -> tuple[Path, Sequence[Builder]]:
        pieces = (piece for shard in split.train for piece in shard.lists.pieces(BLOCK_ROWS))
        return self.prepared / f"examples-{split.name}", [partial(_build, ranker.linear, piece) for piece in pieces]

    def validator(self, ranker: ListRanker, shards: Shards, rank: int, workers: int) -> Validator:
        whole = Labelled.concat(shards).lists
        own = whole.take(np.flatnonzero(has_relevant(whole, self.relevant_from))[rank::workers])

        def validate(network: ListNetwork) -> Array:
            scores = NetworkStage(network, ranker.linear).scores(own)
            return list_metrics(own, scores, self.relevant_from)[self.METRIC] if len(own) else np.empty(0)

        return validate

    def fit_elm(self, ranker: ListRanker, split: Split, update: Update) -> Fitted:
        """On the top of the training lists. Validation picks among the sizes and ridges that the job lists."""
        section, validation = self.job.rerank, Labelled.concat(split.validation)
        tops, elms, trials = blocks_in(Labelled.concat(split.train).lists).map(partial(_top, ranker)), [], []
        for hidden, factor in product(section.hidden_sweep or [section.hidden], section.ridge_factors):
            settings, started = {"hidden": hidden, "ridge": factor * section.ridge}, time.perf_counter()
            elms.append(fit_elm(tops, section.model_copy(update=settings), self.job.train.seed, self.ratings))
            settings["fit_seconds"] = time.perf_counter() - started
            trials.append(
                settings | evaluation.elm_means(replace(ranker, elm=elms[-1]), validation, self.relevant_from)
            )
        elm = elms[int(np.argmax([trial[self.METRIC] for trial in trials]))]
        return Fitted(elm, evaluation.scored_by(replace(ranker, elm=elm), validation), {"rerank": {"trials": trials}})

    def pooled_elm(self, ranker: ListRanker, folds: Sequence[Fitted]) -> Elm | None:
        """With the settings that most folds chose."""
        pooled, settings = ScoredLists.concat([f.validation for f in folds]), mode(f.elm.config for f in folds if f.elm)
        tops = top_rows(pooled.lists, pooled.scores["first_stage"], self.job.rerank.depth)[0]
        return fit_elm(blocks_in(tops), settings, self.job.train.seed)

    def score(self, work: Sequence[tuple[ListRanker, Shards]], update: Update, test: bool) -> list[ScoredLists]:
        return [evaluation.scored_by(ranker, Labelled.concat(shards)) for ranker, shards in work]

    def contenders(self, scored: ScoredLists) -> dict[str, Array]:
        return {s: list_metrics(scored.lists, x, self.relevant_from)[self.METRIC] for s, x in scored.scores.items()}

    def report(self, scored: ScoredLists, results: Path | None = None) -> dict[str, Any] | None:
        return evaluation.report(scored, self.features, self.relevant_from, self.cutoffs, results)

    def _note_labels(self) -> None:
        self.ratings = bool(movielens_files(self.data.path))
        self.relevant_from: float = self.data.relevant_from or (4.0 if self.ratings else ANY_GRADE)


def _top(ranker: ListRanker, lists: Lists) -> Lists:
    return top_rows(lists, ranker.systems.first_stage.scores(lists), ranker.depth)[0]


def _build(scaler: Elm, lists: Lists) -> tuple[int, dict[str, Array]]:
    firsts = lists.offsets[:-1]
    best, worst = np.maximum.reduceat(lists.labels, firsts), np.minimum.reduceat(lists.labels, firsts)
    kept = scaler.standardised(lists.take(np.flatnonzero(best > worst.clip(0))))
    return len(kept), {"offsets": kept.offsets, "features": kept.features, "labels": kept.labels}


def _agreement(lists: Lists) -> Sums:
    """For each feature, how far the gains lie towards the top of the order that it gives (and not the bottom)."""
    gains, discounts = lists.gains(lists.labels), 1 / np.log2(lists.places + 2)
    shares = gains / np.maximum(lists.spread(lists.total(gains)), 1e-12)
    columns = np.nan_to_num(lists.features).T
    return (np.array([(shares[lists.order(c)] - shares[lists.order(-c)]) @ discounts for c in columns]),)
