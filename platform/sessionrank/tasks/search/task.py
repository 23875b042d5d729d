"""Session search, from a log of queries with their results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sessionrank import storage
from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.config.search import Labels, Protocol
from sessionrank.config.search_log import SearchLogOptions
from sessionrank.data.pretrained import encoder_files
from sessionrank.data.search.files import plan_search_log
from sessionrank.data.search.prepared import PreparedSearches, SearchShard, read_statistics, write_statistics
from sessionrank.errors import SessionRankError
from sessionrank.evaluation.lists import ScoredLists
from sessionrank.logger import Update
from sessionrank.tasks.search import evaluation
from sessionrank.tasks.search.encoders import fetched_encoder
from sessionrank.tasks.search.evaluation import VALIDATION_METRIC, query_metrics
from sessionrank.tasks.search.questions import questions
from sessionrank.tasks.search.ranker import ENCODER, SearchRanker
from sessionrank.tasks.search.scoring import Scoring, as_lists, cross_fitted, score_shards, with_systems
from sessionrank.tasks.task import Fitted, Shards, Split, Task
from sessionrank.training.examples import Builder
from sessionrank.training.phases import Validator
from sessionrank_models.arrays import Array
from sessionrank_models.rerank.elm import Elm
from sessionrank_models.search.examples import packed
from sessionrank_models.search.network import SearchConfig, SearchNetwork
from sessionrank_models.search.systems import network_scores
from sessionrank_models.search.terms import Statistics

RERANKER_QUERIES = 2000
"""Training lists join the re-ranker's validation lists until it has about this many queries."""


class SearchTask(Task):
    METRIC = VALIDATION_METRIC
    BASELINE = "bm25"
    RANKER = SearchRanker
    READING = "Reading sessions"

    def input_files(self) -> dict[str, Sequence[storage.PathLike]]:
        logs = {key: plan_search_log(path, self.data) for key, path in self.data.paths.items()}
        encoder = encoder_files(self.job.model.encoder) if isinstance(self.job.model, SearchConfig) else None
        return {key: [*log.files, *log.qrels] for key, log in logs.items()} | (
            {"model.encoder": encoder} if encoder else {}
        )

    def preparation(self) -> tuple[str, int, dict[str, Any]]:
        layout = 1 + (len(self.data.paths) > 1)  # the first kept queries later than a given part
        return "searches", layout, self.data.model_dump(mode="json", exclude={"train_on", *Protocol.model_fields})

    def prepare(self, folder: Path, earlier: ModelFolder | None) -> None:
        from sessionrank.data.search.preparation import prepare

        prepare(self.data, folder)

    def open(self, folder: Path) -> dict[str, Shards]:
        self.prepared = PreparedSearches(folder)
        parts = {shard["part"]: self.prepared.shards(shard["part"]) for shard in self.prepared.summary["shards"]}
        every = self.prepared.shards(*parts)
        self.labels = self._training_labels(parts.get("train", every))
        self.test_labels = self._test_labels(every if self.data.folds else parts.get("test", []))
        return dict(parts)

    def read_test(self, model: ModelFolder) -> Shards:
        from sessionrank.data.search.preparation import prepare_test

        self.test_labels = self._test_labels(shards := prepare_test(self.data, self.folder).shards("test"))
        return shards

    def summary(self) -> dict[str, Any]:
        summary, parts = self.prepared.summary, dict[str, Any]()
        for shard in summary["shards"]:
            counts = parts.setdefault(shard["part"], {"sessions": 0, "queries": 0, "late_queries": 0})
            counts |= {key: count + shard[key] for key, count in counts.items()}
        return {"logs": summary["logs"], "split": summary["split"], "train_on": self.labels, **parts}

    def check_split(self, split: Split) -> None:
        asked = (question for shard in split.validation for question in questions(shard, self.data, self.labels))
        if not any(question.counted and question.judged.any() for question in asked):
            raise SessionRankError(
                f"no validation query that data.protocol={self.data.protocol} counts has {self.labels} to judge by; "
                "raise data.validation_fraction, or use fewer folds"
            )

    def digests(self, shard: SearchShard) -> Array:
        return shard.digests()

    def reading_keys(self) -> set[str]:
        return {*SearchLogOptions.model_fields, "split", *Protocol.model_fields} - {"qrels"}

    def first_stage(self, split: Split) -> SearchRanker:
        config, root = self.job.model, self.prepared.path.parent
        if not (terms := self.prepared.path / f"statistics-{split.name}.arrow").exists():
            write_statistics(terms, sum((read_statistics(shard.terms) for shard in split.train), Statistics()))
        encoder = fetched_encoder(config.encoder, root) if isinstance(config, SearchConfig) else root / ENCODER
        precision, position = self.job.train.precision, self.job.rerank.position
        return SearchRanker(config=config, precision=precision, encoder=encoder, terms=terms, position=position)

    def examples(self, ranker: SearchRanker, split: Split) -> tuple[Path, Sequence[Builder]]:
        recipe = [ranker.config.model_dump(mode="json"), ranker.encoder.name, self.data.unjudged, self.labels]
        whole_history = Protocol(unjudged=self.data.unjudged)
        builders = [partial(_build, ranker, shard, whole_history, self.labels) for shard in split.train]
        return (
            self.prepared.path / f"examples-{storage.digest([ranker.terms.name, self.code_version, *recipe])}",
            builders,
        )

    def validator(self, ranker: SearchRanker, shards: Shards, rank: int, workers: int) -> Validator:
        every = (question for shard in shards for question in questions(shard, self.data, self.labels))
        own = [question for question in every if question.counted and question.judged.any()][rank::workers]
        examples = [ranker.config.example(question.case, ranker.tokens, ranker.statistics) for question in own]
        lists, judged = as_lists([question.labels for question in own]), as_lists([question.judged for question in own])

        def validate(network: SearchNetwork) -> Array:
            scores = network_scores(network, examples, ranker.precision)
            return query_metrics(lists, judged, scores, self.data)[self.METRIC] if own else np.empty(0)

        return validate

    def fit_elm(self, ranker: SearchRanker, split: Split, update: Update) -> Fitted:
        """The first stage has learnt the training lists, so they are scored as it was before, or not at all."""
        work = [Scoring(ranker, shard, self.labels, fits=True, reports=True) for shard in split.validation]
        room = RERANKER_QUERIES - sum(shard.labelled[self.labels] for shard in split.validation)
        for shard in reversed(split.train):
            if room > 0:
                work.append(Scoring(replace(ranker, weights=None), shard, self.labels, fits=True, reports=False))
                room -= shard.labelled[self.labels]
        parts = score_shards(work, self.data, self.folder / "scores", update)
        elm, lists = cross_fitted(ScoredLists.concat(parts), self.job)
        own = np.arange(len(lists)) < sum(map(len, parts[: len(split.validation)]))
        return Fitted(elm, with_systems(lists.where(own), ranker))

    def pooled_elm(self, folds: Sequence[Fitted]) -> Elm | None:
        return cross_fitted(ScoredLists.concat([fold.validation for fold in folds]), self.job)[0]

    def score(self, work: Sequence[tuple[SearchRanker, Shards]], update: Update, test: bool) -> list[ScoredLists]:
        labels = self.test_labels if test else self.labels
        every = [
            Scoring(ranker, shard, labels, fits=False, reports=True) for ranker, shards in work for shard in shards
        ]
        parts = iter(score_shards(every, self.data, self.folder / "scores", update))
        scored = [ScoredLists.concat([next(parts) for _ in shards]) for _, shards in work]
        if not all(map(len, scored)):
            raise SessionRankError(f"the test part has no query that data.protocol={self.data.protocol} counts")
        return [with_systems(lists, ranker) for lists, (ranker, _) in zip(scored, work, strict=True)]

    def contenders(self, scored: ScoredLists) -> dict[str, Array]:
        """The logged order competes only where position is a feature, since clicks favour it whatever its worth."""
        counted = scored.where(scored.about_lists["counted"])
        systems = (system for system in counted.scores if system != "logged" or self.job.rerank.position)
        return {system: evaluation.validation_scores(counted, system, self.data) for system in systems}

    def report(self, scored: ScoredLists, results: Path | None = None) -> dict[str, Any] | None:
        counted = scored.where(scored.about_lists["counted"])
        if results:
            evaluation.write_runs(counted, results / "trec")
        return evaluation.report(
            counted, self.data, self.test_labels if results else self.labels, self.cutoffs, results
        )

    def _training_labels(self, shards: Shards) -> Labels:
        clicks, grades = (sum(shard.labelled[kind] for shard in shards) for kind in ("clicks", "grades"))
        given = self.data.train_on
        labels: Labels = given if given != "auto" else "grades" if grades and 2 * grades >= clicks else "clicks"
        if not (grades if labels == "grades" else clicks):
            kinds = "clicks or grades" if given == "auto" else labels
            raise SessionRankError(
                f"{self.data.path} has no {kinds} to train on; see `sessionrank inspect FILE task=search`"
            )
        return labels

    def _test_labels(self, shards: Shards) -> Labels:
        found: Labels = "grades" if any(shard.labelled["grades"] for shard in shards) else "clicks"
        return found if self.data.evaluate_on == "auto" else self.data.evaluate_on


def _build(
    ranker: SearchRanker, shard: SearchShard, protocol: Protocol, labels: Labels
) -> tuple[int, dict[str, Array]]:
    examples = [
        replace(ranker.config.example(q.case, ranker.tokens, ranker.statistics, q.following), labels=q.labels)
        for q in questions(shard, protocol, labels)
        if q.teaches
    ]
    return len(examples), packed(examples) if examples else {}
