"""Session search, from a log of queries with their results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sessionrank import storage
from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.config.search import Labels, Protocol
from sessionrank.config.search_log import MAX_FEATURES, SearchLogOptions
from sessionrank.data.items.table import item_sources
from sessionrank.data.pretrained import encoder_files, sentence_encoder_for
from sessionrank.data.search.files import plan_search_log
from sessionrank.data.search.prepared import PreparedSearches, SearchShard, read_statistics, write_statistics
from sessionrank.errors import SessionRankError
from sessionrank.evaluation.lists import ScoredLists
from sessionrank.logger import Update
from sessionrank.tasks.search import evaluation
from sessionrank.tasks.search.clicks import counted_clicks
from sessionrank.tasks.search.encoders import fetched_encoder
from sessionrank.tasks.search.evaluation import VALIDATION_METRIC, query_metrics
from sessionrank.tasks.search.questions import questions
from sessionrank.tasks.search.ranker import ENCODER, SearchRanker
from sessionrank.tasks.search.remarks import remarks
from sessionrank.tasks.search.scoring import Scoring, as_lists, click_weights, score_shards, with_systems
from sessionrank.tasks.search.second_stage import cross_fitted
from sessionrank.tasks.search.update import write_vectors
from sessionrank.tasks.task import Fitted, Shards, Split, Task
from sessionrank.training.examples import Builder
from sessionrank.training.phases import Validator
from sessionrank_models.arrays import Array
from sessionrank_models.rerank.elm import Elm
from sessionrank_models.search.examples import packed
from sessionrank_models.search.network import SearchConfig, SearchNetwork
from sessionrank_models.search.propensity import Propensities
from sessionrank_models.search.systems import network_scores
from sessionrank_models.search.terms import Statistics

RERANKER_QUERIES = 2000
"""Training lists join the re-ranker's validation lists until it has about this many queries."""


class SearchTask(Task):
    METRIC = VALIDATION_METRIC
    BASELINE = "bm25"
    RANKER = SearchRanker
    READING = "Reading sessions"
    SURE_LEAD = 2  # judged queries are few, and several systems may lead by chance

    def input_files(self) -> dict[str, Sequence[storage.PathLike]]:
        logs = {key: plan_search_log(path, self.data) for key, path in self.data.paths.items()}
        files: dict[str, Sequence[storage.PathLike]] = {key: [*log.files, *log.qrels] for key, log in logs.items()}
        if self.data.items:
            files["data.items"] = [source.file.path for source in item_sources(self.data)]
        names = {
            "model.encoder": getattr(self.job.model, "encoder", "none"),
            "data.text_encoder": self.data.text_encoder,
        }
        named = {key: encoder_files(name) for key, name in names.items() if name not in ("auto", "none")}
        return files | {key: found for key, found in named.items() if found}

    def preparation(self) -> tuple[str, int, dict[str, Any]]:
        layout = 1 + (len(self.data.paths) > 1)  # the first kept queries later than a given part
        return (
            "searches",
            layout,
            self.data.model_dump(
                mode="json", exclude={"train_on", "propensities", "text_encoder", *Protocol.model_fields}
            ),
        )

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

        self.test_labels = self._test_labels(shards := prepare_test(self.data, self.folder, model.path).shards("test"))
        return shards

    def summary(self) -> dict[str, Any]:
        summary, parts = self.prepared.summary, dict[str, Any]()
        for shard in summary["shards"]:
            counts = parts.setdefault(shard["part"], {"sessions": 0, "queries": 0, "late_queries": 0})
            counts |= {key: count + shard[key] for key, count in counts.items()}
        inputs: dict[str, Any] = {key: summary[key] for key in ("logs", "item_table", "split") if key in summary}
        return {**inputs, "train_on": self.labels, **parts}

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
        config, rerank, path = self.job.model, self.job.rerank, self.prepared.path
        if not (terms := path / f"statistics-{split.name}.arrow").exists():
            write_statistics(terms, sum((read_statistics(shard.terms) for shard in split.train), Statistics()))
        learnt = (
            [*split.train, *split.validation, *split.test] if self._in_folds else split.train
        )  # folds share their columns
        if len(features := sorted({name for shard in learnt for name in shard.features})) > MAX_FEATURES:
            raise SessionRankError(f"{self.data.path} has more than {MAX_FEATURES} different features")
        memory = path / f"clicks-{split.name}-{storage.digest(self.data.propensities)}.arrow"
        has_clicks = any(shard.labelled["clicks"] for shard in learnt)
        encoder = fetched_encoder(config.encoder, path.parent) if isinstance(config, SearchConfig) else path / ENCODER
        ranker = SearchRanker(
            config=config,
            encoder=encoder,
            terms=terms,
            precision=self.job.train.precision,
            quantized=self.job.train.precision == "auto",
            position=rerank.position,
            history=rerank.history,
            features=features,
            propensities=counted_clicks(split.train, self.data, memory) if has_clicks else Propensities(),
            memory=memory if has_clicks and rerank.memory and rerank.name == "elm" else None,
            retriever=self._retriever() if rerank.name == "elm" else None,
            table=path,
        )
        if not (ranker.retriever and self.data.items):
            return ranker
        if not (
            vectors := path / f"vectors-{storage.digest([ranker.retriever.name, ranker.quantized])}.arrow"
        ).exists():
            write_vectors(ranker, vectors)
        return replace(ranker, vectors=vectors)

    def examples(self, ranker: SearchRanker, split: Split) -> tuple[Path, Sequence[Builder]]:
        recipe = [ranker.config.model_dump(mode="json"), ranker.encoder.name, self.data.unjudged, self.labels]
        recipe.append(ranker.propensities.by_rank)
        whole_history = Protocol(unjudged=self.data.unjudged)
        builders = [partial(_build, ranker, shard, whole_history, self.labels) for shard in split.train]
        return (
            self.prepared.path / f"examples-{storage.digest([ranker.terms.name, self.code_version, *recipe])}",
            builders,
        )

    def validator(self, ranker: SearchRanker, shards: Shards, rank: int, workers: int) -> Validator:
        asked = (question for shard in shards for question in questions(shard, self.data, self.labels))
        every = [question for question in asked if question.counted and question.judged.any()]
        examples = [ranker.config.example(q.case, ranker.tokens, ranker.statistics) for q in every[rank::workers]]
        lists, judged = as_lists([question.labels for question in every]), as_lists([q.judged for q in every])
        own, weights = np.arange(len(every)) % workers == rank, click_weights(ranker, lists, self.labels)

        def validate(network: SearchNetwork) -> Array:
            """A query's weight depends on all the others, so the metric is taken of all, and this worker's kept."""
            scores = np.zeros(len(lists.labels))
            scores[lists.spread(own)] = network_scores(network, examples, ranker.precision)
            return np.asarray(query_metrics(lists, judged, scores, self.data, weights=weights)[self.METRIC][own])

        return validate

    def fit_elm(self, ranker: SearchRanker, split: Split, update: Update) -> Fitted:
        """The first stage has learnt the training lists, so they are scored as it was before, or not at all."""
        work = [
            Scoring(ranker, shard, self.labels, fits=True, reports=True, as_of_then=self._in_folds)
            for shard in split.validation
        ]
        room = RERANKER_QUERIES - sum(shard.labelled[self.labels] for shard in split.validation)
        for shard in reversed(split.train):
            if room > 0:
                untrained = replace(ranker, weights=None)
                work.append(Scoring(untrained, shard, self.labels, fits=True, reports=False, as_of_then=True))
                room -= shard.labelled[self.labels]
        parts = score_shards(work, self.data, self.folder / "scores", update)
        elm, lists = cross_fitted(ScoredLists.concat(parts), ranker, self.job)
        own = np.arange(len(lists)) < sum(map(len, parts[: len(split.validation)]))
        return Fitted(elm, with_systems(lists.where(own), ranker))

    def pooled_elm(self, ranker: SearchRanker, folds: Sequence[Fitted]) -> Elm | None:
        return cross_fitted(ScoredLists.concat([fold.validation for fold in folds]), ranker, self.job)[0]

    def score(self, work: Sequence[tuple[SearchRanker, Shards]], update: Update, test: bool) -> list[ScoredLists]:
        labels = self.test_labels if test else self.labels
        every = [
            Scoring(ranker, shard, labels, fits=False, reports=True, as_of_then=self._in_folds)
            for ranker, shards in work
            for shard in shards
        ]
        parts = iter(score_shards(every, self.data, self.folder / "scores", update))
        scored = [ScoredLists.concat([next(parts) for _ in shards]) for _, shards in work]
        if not all(map(len, scored)):
            raise SessionRankError(f"the test part has no query that data.protocol={self.data.protocol} counts")
        return [with_systems(lists, ranker) for lists, (ranker, _) in zip(scored, work, strict=True)]

    def contenders(self, scored: ScoredLists) -> dict[str, Array]:
        """Clicks favour the logged order whatever its worth, so by them it competes only if position is a feature."""
        counted, is_fair = (
            scored.where(scored.about_lists["counted"]),
            self.labels == "grades" or self.job.rerank.position,
        )
        systems = (system for system in counted.scores if system != "logged" or is_fair)
        return {system: evaluation.validation_scores(counted, system, self.data) for system in systems}

    def report(self, scored: ScoredLists, results: Path | None = None) -> dict[str, Any] | None:
        counted = scored.where(scored.about_lists["counted"])
        if results:
            evaluation.write_runs(counted, results / "trec")
        return evaluation.report(
            counted, self.data, self.test_labels if results else self.labels, self.cutoffs, results
        )

    def remarks(
        self, ranker: SearchRanker, validation: Mapping[str, Any] | None, training: Mapping[str, Any]
    ) -> list[str]:
        blank = sum(shard.get("blank", 0) for shard in self.prepared.summary["shards"])
        said = [f"{blank:,} logged results have no title, text or features, and can only be ranked by their clicks."]
        return [*remarks(ranker, validation, training, self.labels), *(said if blank else [])]

    @property
    def _in_folds(self) -> bool:
        """Some of a fold's training sessions are later than those that test it."""
        return bool(self.data.folds)

    def _retriever(self) -> Path | None:
        """By default a job that does not use the hub for its encoder does not use it for this either."""
        name, encoder = self.data.text_encoder, getattr(self.job.model, "encoder", None)
        if name == "auto" and encoder and not encoder_files(encoder):
            first = self.prepared.shards("train", "fold-1")[0]
            name = sentence_encoder_for(
                pa.array([q.query for *_, session in first.read() for q in session.queries], pa.string())
            )
        return (
            None if name in ("auto", "none") else fetched_encoder(name, self.prepared.path.parent, "data.text_encoder")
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
    examples = []
    for question in (question for question in questions(shard, protocol, labels) if question.teaches):
        example = ranker.config.example(question.case, ranker.tokens, ranker.statistics, question.following)
        weights = click_weights(ranker, as_lists([question.labels]), labels).astype(np.float32)
        examples.append(replace(example, labels=question.labels, weights=weights))
    return len(examples), packed(examples) if examples else {}
