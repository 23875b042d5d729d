"""Scoring the queries of shards with every system."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from sessionrank import storage
from sessionrank.config.search import Labels, Protocol
from sessionrank.data.search.prepared import SearchShard
from sessionrank.evaluation.lists import ScoredLists
from sessionrank.logger import Update
from sessionrank.runtime.datasets import map_pieces
from sessionrank.tasks.search.questions import Question, questions
from sessionrank.tasks.search.ranker import SearchRanker
from sessionrank_models.arrays import Array, offsets_of
from sessionrank_models.rerank.lists import Lists
from sessionrank_models.search.cases import Case, Document
from sessionrank_models.search.cross_encoder import UntrainedConfig
from sessionrank_models.search.retriever import NEARNESS


@dataclass(frozen=True)
class Scoring:
    """One shard for one first stage."""

    ranker: SearchRanker
    shard: SearchShard
    labels: Labels
    fits: bool
    """Whether the re-ranker learns from its lists."""
    reports: bool
    """Whether its counted queries are evaluated."""
    as_of_then: bool
    """Whether the click memory may hold sessions later than the shard's, which each query must then not read."""


def as_lists(labels: Sequence[Array]) -> Lists:
    flat, lengths = np.concatenate([np.empty(0, np.float32), *labels]), np.array(list(map(len, labels)), np.int64)
    return Lists(offsets_of(lengths), np.empty((len(flat), 0), np.float32), flat)


def click_weights(ranker: SearchRanker, lists: Lists, labels: Labels) -> Array:
    """What each row's label counts. A click counts the more, the less likely its rank was to be looked at."""
    return 1 / ranker.propensities.at(lists.places) if labels == "clicks" else np.ones(len(lists.labels))


def score_shards(work: Sequence[Scoring], protocol: Protocol, cache: Path, update: Update) -> list[ScoredLists]:
    """The lists hold their views. What BERT computes is kept for other folds and for a resume.

    That of a trained network goes to `cache`, and all else beside the shards, where other runs on them find it.
    """
    return map_pieces(work, partial(_score, protocol=protocol, cache=cache), update)


def with_systems(scored: ScoredLists, ranker: SearchRanker) -> ScoredLists:
    """Adds the systems that are no network, and the two stages if the ranker has an ELM."""
    systems = ("first_stage", "bm25", "logged", *["two_stage"] * bool(ranker.elm))
    more = {name: ranker.system_scores(name, scored.lists, lambda name, _: scored.scores[name]) for name in systems}
    return scored.with_scores(**more)


def _score(work: Scoring, protocol: Protocol, cache: Path) -> ScoredLists:
    ranker, every = work.ranker, list(questions(work.shard, protocol, work.labels))
    # Validation has no use for a query with nothing relevant. The test part's go into the run files.
    counted = np.array([work.reports and q.counted and (q.judged.any() or not work.fits) for q in every], bool)
    wanted = counted | np.array([work.fits and question.teaches for question in every], bool)
    chosen, rows = [every[at] for at in np.flatnonzero(wanted)], np.repeat(wanted, [len(q.labels) for q in every])
    asked = [work.labels, protocol.model_dump(include={"protocol", "observed", "unjudged", "ideal"}), ranker.quantized]

    def file(*source: object, folder: Path = work.shard.path.parent / "scores") -> Path:
        return folder / f"{work.shard.path.stem}-{storage.digest([*asked, *source])}.arrow"

    scores, nearness = {}, None
    for system in ranker.networks:
        is_trained = ranker.weights and system == "first_stage"
        config = ranker.config if system == "first_stage" else UntrainedConfig.like(ranker.config)
        untrained = file(ranker.encoder.name, ranker.precision, config.model_dump(mode="json"))
        kept = file(ranker.weights.stem, folder=cache) if ranker.weights and is_trained else untrained
        needed = wanted & bool(is_trained or system == "encoder" or ranker.ranks_untrained)
        scores[system] = _cached(kept, partial(ranker.network_scores, system=system), every, needed, 1)[rows, 0]
    if ranker.retriever:
        kept = file(ranker.retriever.name, ranker.history)
        nearness = _cached(kept, ranker.nearness, every, wanted, len(NEARNESS))[rows]
    words = None if work.reports else _words_as_if_new(ranker, chosen, every)
    before = np.array([question.moment for question in chosen]) if work.as_of_then else None
    lists = ranker.views([question.case for question in chosen], words, nearness, before)
    lists = replace(lists, labels=as_lists([question.labels for question in chosen]).labels)
    about = {
        "name": np.array([question.name for question in chosen], object),
        "query": np.array([question.case.query for question in chosen], object),
        "session": np.array([f"{work.shard.path.stem} {question.session}" for question in chosen], object),
        "group": np.array([question.group for question in chosen], object),
        "counted": counted[wanted],
    }
    documents = np.array([candidate.id for question in chosen for candidate in question.case.candidates], object)
    about_rows = {"document": documents, "weight": click_weights(ranker, lists, work.labels)}
    return ScoredLists(lists, as_lists([question.judged for question in chosen]), scores, about, about_rows)


def _words_as_if_new(ranker: SearchRanker, chosen: Sequence[Question], every: Sequence[Question]) -> Array:
    """For training lists. The words of a new topic are rare, so what only their own group showed is not counted."""
    owners: dict[str, tuple[str | None, Document]] = {}
    for question in every:
        for document in question.case.candidates:
            is_own = owners.get(document.id, (question.group,))[0] == question.group
            owners[document.id] = question.group if is_own else None, document
    own = defaultdict(list)
    for group, document in owners.values():
        own[group].append(document)
    runs = groupby(chosen, lambda question: question.group)
    return np.concatenate(
        [ranker.words([]), *(ranker.words([q.case for q in some], own[group]) for group, some in runs)]
    )


def _cached(
    file: Path, compute: Callable[[Sequence[Case]], Array], every: Sequence[Question], needed: Array, width: int
) -> Array:
    """[candidates, width] for all the questions, with NaN where nothing has been needed so far."""
    lists = as_lists([question.labels for question in every])
    values = storage.read_arrays(file)["values"] if file.exists() else np.full((len(lists.labels), width), np.nan)
    if (missing := needed & np.isnan(values[lists.offsets[:-1], 0])).any():
        cases = [every[at].case for at in np.flatnonzero(missing).tolist()]
        values[lists.spread(missing)] = compute(cases).reshape(-1, width)
        storage.write_arrays(file, {"values": values})
    return np.where(lists.spread(needed)[:, None], values, np.nan)
