"""Next-item ranking, from a click log."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa

from sessionrank import storage
from sessionrank.artifacts.model_folder import WEIGHTS, ModelFolder, open_model_folder
from sessionrank.config.click_log import LogOptions, TableOptions
from sessionrank.config.items import ItemOptions
from sessionrank.data.catalogues import write_whole_catalogue
from sessionrank.data.examples import examples_in
from sessionrank.data.items.encoding import ENCODING
from sessionrank.data.items.table import item_sources
from sessionrank.data.parts import examples_of, plan_logs
from sessionrank.data.prepared import PARTS, ClickShard, Period, PreparedClicks, read_signals
from sessionrank.data.pretrained import encoder_files
from sessionrank.data.tables.nesting import lengths
from sessionrank.errors import SessionRankError
from sessionrank.evaluation.metrics import CUTOFFS, rank_metrics, target_ranks
from sessionrank.logger import Update
from sessionrank.tasks.recommend.evaluation import ScoredClicks, rank_held_out
from sessionrank.tasks.recommend.held_out import HeldOut, TrainingCoverage, held_out
from sessionrank.tasks.recommend.ranker import ClickRanker
from sessionrank.tasks.recommend.second_stage import fit_second_stage, fitting_and_judging
from sessionrank.tasks.task import Fitted, Shards, Split, Task
from sessionrank.training.examples import Builder
from sessionrank.training.phases import Validator
from sessionrank_models.arrays import Array
from sessionrank_models.recommend.network import Network, NetworkConfig

REFRESH_SPAN = 3
"""A refresh covers its period and earlier examples, this many times the period's size in all."""


class RecommendTask(Task):
    METRIC = "ndcg@20"
    BASELINE = "session_knn"
    CUTOFFS = CUTOFFS
    RANKER = ClickRanker
    REFRESHES = True
    MAY_REPEAT = False

    def input_files(self) -> dict[str, Sequence[storage.PathLike]]:
        logs = zip(self.data.paths, plan_logs(self.data).values(), strict=True)
        files: dict[str, Sequence[storage.PathLike]] = {key: [file.path for file in log.files] for key, log in logs}
        if self.data.items:
            files["data.items"] = [source.file.path for source in item_sources(self.data)]
            if self.data.text_encoder != "auto" and (encoder := encoder_files(self.data.text_encoder)):
                files["data.text_encoder"] = encoder
        return files

    def check_warm_start(self, earlier: ModelFolder) -> None:
        config = self.job.model
        if (
            not isinstance(config, NetworkConfig)
            or earlier.task != self.job.task
            or WEIGHTS not in earlier.manifest["files"]
        ):
            raise SessionRankError("train.init_from needs a trained recommend network, in this job and in that model")
        try:
            ClickRanker(config=config, weights=earlier.path / WEIGHTS, **ClickRanker.own_fields(earlier)).new_network()
        except RuntimeError:
            ours, theirs = config.model_dump(mode="json"), earlier.manifest["model"]
            changed = ", ".join(f"model.{key}={value}" for key, value in theirs.items() if ours.get(key) != value)
            raise SessionRankError(
                f"the weights of {earlier.path} do not fit this job's model: it has {changed}"
            ) from None

    def preparation(self) -> tuple[str, int, dict[str, Any]]:
        return "sessions", 1, self.data.model_dump(mode="json")

    def prepare(self, folder: Path, earlier: ModelFolder | None) -> None:
        from sessionrank.data.preparation import prepare

        prepare(self.data, earlier, folder)

    def open(self, folder: Path) -> dict[str, Shards]:
        self.prepared = PreparedClicks(folder)
        later = {part: held_out(self.prepared, part) for part in ("validation", "test") if self.prepared.shards(part)}
        return {"train": self.prepared.shards("train"), **later}

    def read_test(self, model: ModelFolder) -> Shards:
        from sessionrank.data.preparation import prepare_test

        return held_out(prepare_test(self.data, self.folder), "test")

    def summary(self) -> dict[str, Any]:
        parts = {
            part: {key: sum(vars(shard)[key] for shard in shards) for key in ("sessions", "examples", "late_events")}
            for part in ("train", "validation", "test")
            if (shards := self.prepared.shards(part))
        }
        items = len(self.prepared.vocabulary("refresh" if self.job.train.refresh else "train"))
        inputs = {key: value for key, value in self.prepared.summary.items() if key in ("logs", "item_table")}
        return {**inputs, "items": items, **parts}

    def overlap(self, shards: Shards, learnt: Shards | ModelFolder) -> str | None:
        known = self._coverage(learnt)
        seen = sum(len(piece.rows) - len(known.unseen(piece).rows) for piece in shards)
        return f"overlaps the model's training period in {seen:,} sessions" if seen else None

    def without_seen(self, split: Split, earlier: ModelFolder) -> Split:
        known = self._coverage(earlier)
        fresh = (piece for piece in map(known.unseen, split.validation) if len(piece.rows))
        return replace(split, validation=[piece for piece in fresh if examples_of(piece.sessions()).any()])

    def write_coverage(self, learnt: Shards, earlier: ModelFolder | None, folder: Path) -> dict[str, Any]:
        """The index and the time say what a model has seen."""
        times = [
            self.prepared.last_time(_period(learnt) if self.job.train.refresh else "train"),
            earlier.manifest["trained_until"] if earlier else None,
        ]
        return {"trained_until": max((time for time in times if time is not None), default=None)}

    def lasting_settings(self) -> dict[str, Any]:
        own = {*ItemOptions.model_fields} - {*TableOptions.model_fields}
        left_out: Any = {
            "data": {"path", "validation_path", "test_path", "cache", *own},
            "train": {"init_from", *self.job.train.OPERATIONAL},
        }
        return self.job.model_dump(mode="json", include={"data", "train", "rerank", "evaluation"}, exclude=left_out)

    def with_previous(self, scored: ScoredClicks, earlier: ModelFolder, update: Update) -> ScoredClicks:
        previous = rank_held_out(ClickRanker.open(earlier), scored.pieces, self.cutoffs[-1], update)
        return scored.beside("previous", previous, earlier.manifest["served"])

    def reading_keys(self) -> set[str]:
        return {*LogOptions.model_fields, "history", "use_times"}

    def first_stage(self, split: Split) -> ClickRanker:
        if split.name == "whole":
            earlier = open_model_folder(self.job.train.init_from).path if self.job.train.init_from else None
            write_whole_catalogue(self.prepared, self.data, earlier)
        ranker = ClickRanker(
            config=self.job.model, catalogue=self.prepared.path / split.name, shortlist=self.job.rerank
        )
        if not self.data.event_weights:
            return ranker
        types, shards = ("", *ranker.signals.events), self.prepared.shards("train")
        worth = np.array([self.data.event_weights.get(name, 1.0) for name in types])
        clicks = np.array([sum(shard.events.get(name, 0) for shard in shards) for name in types])
        if not worth @ clicks:
            raise SessionRankError("data.event_weights gives every training click the weight 0")
        return replace(ranker, event_worth=tuple((worth * clicks.sum() / (worth @ clicks)).tolist()))

    def examples(self, ranker: ClickRanker, split: Split) -> tuple[Path, Sequence[Builder]]:
        """Of all the training part, or the latest up to the end of a later one: with leave-one-out, each session's."""
        shards, builders, sessions = self.prepared.learnt(period := cast(Period, split.name)), list[Builder](), 0
        wanted, last = sum(shard.examples for shard in shards), None
        if period != "train" and self.data.split == "leave-one-out":
            wanted, last = REFRESH_SPAN * sum(shard.sessions for shard in shards), REFRESH_SPAN
        elif period != "train":
            wanted = REFRESH_SPAN * sum(shard.examples for shard in self.prepared.shards(PARTS[period][-1]))
        name = f"examples-{storage.digest([repr(ranker.config.inputs), self.code_version, split.name, wanted])}"
        for shard in reversed(shards):
            sessions += shard.sessions
            if wanted > 0:
                builders.insert(0, partial(_build, ranker, self.prepared, shard, wanted, last, sessions))
                wanted -= shard.sessions * last if last else shard.examples
        return self.prepared.path / name, builders

    def validator(self, ranker: ClickRanker, shards: Shards, rank: int, workers: int) -> Validator:
        every = [piece.examples(ranker) for piece in shards]
        own, worth = [examples.take(slice(rank, None, workers)) for examples in every], np.ones(1)
        if ranker.event_worth:
            mean = np.concatenate([ranker.worth(examples) for examples in every]).mean()
            worth = np.concatenate([ranker.worth(examples) for examples in own]) / (mean or 1)

        def validate(network: Network) -> Array:
            recommender = ranker.with_network(network)
            tops = (
                recommender.top(examples.prefixes, ["first_stage"], max(CUTOFFS) + 1)["first_stage"] for examples in own
            )
            ranks = [target_ranks(*top, examples.targets) for top, examples in zip(tops, own, strict=True)]
            return np.asarray(rank_metrics(np.concatenate(ranks))[self.METRIC] * worth)

        return validate

    def continues(self) -> bool:
        return bool(self.prepared.summary.get("continues"))

    def has_features_of(self, earlier: ModelFolder) -> bool:
        def inputs(folder: Path) -> object:
            return (folder / ENCODING).exists(), read_signals(folder).model_dump(exclude={"events"})

        return inputs(self.prepared.path / "train") == inputs(earlier.path)

    def size_of(self, shards: Shards) -> int:
        return sum(int(examples_of(piece.sessions()).sum()) for piece in shards)

    def fit_elm(self, ranker: ClickRanker, split: Split, update: Update) -> Fitted:
        fitting, judging = fitting_and_judging(split.validation)
        elm = fit_second_stage(ranker, fitting, self.job.rerank, self.job.train.seed)
        return Fitted(elm, rank_held_out(replace(ranker, elm=elm), judging, self.cutoffs[-1], update))

    def score(self, work: Sequence[tuple[ClickRanker, Shards]], update: Update, test: bool) -> list[ScoredClicks]:
        return [rank_held_out(ranker, shards, self.cutoffs[-1], update) for ranker, shards in work]

    def contenders(self, scored: ScoredClicks) -> dict[str, Array]:
        return scored.weighted(self.METRIC)

    def report(self, scored: ScoredClicks, results: Path | None = None) -> dict[str, Any]:
        return scored.report(self.cutoffs, self.METRIC, results)

    def _coverage(self, learnt: Shards | ModelFolder) -> TrainingCoverage:
        if isinstance(learnt, ModelFolder):
            return TrainingCoverage.of(learnt.path, learnt.manifest["trained_until"])
        return TrainingCoverage.of(self.prepared.path / (period := _period(learnt)), self.prepared.last_time(period))


def _period(learnt: Shards) -> Period:
    part = learnt[-1].shard.part if isinstance(learnt[-1], HeldOut) else "train"
    return next(period for period, parts in PARTS.items() if parts[-1] == part)


def _build(
    ranker: ClickRanker, prepared: PreparedClicks, shard: ClickShard, latest: int, last: int | None, from_here: int
) -> tuple[int, dict[str, Array]]:
    """The shard's `latest` examples, or the `last` of each session.

    The number of sessions `from_here` to the period's end places them in the index.
    """
    sessions = prepared.sessions(shard)
    if last:
        firsts = pa.array((lengths(sessions["items"]) - last).clip(1))
        sessions = sessions.drop_columns("first_target").append_column("first_target", firsts)
    examples = examples_in(sessions, ranker.vocabulary, ranker.signals, learning=True)
    examples = examples.take(slice(max(len(examples) - latest, 0), None)).learnable()
    own = examples.session + len(ranker.index.sessions) - from_here
    arrays = ranker.config.inputs.prepare(examples.prefixes, ranker.index, own).packed() | {"targets": examples.targets}
    return len(examples), arrays | ({} if (worth := ranker.worth(examples)) is None else {"weights": worth})
