"""The requests of a `search` model, and how they are answered."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.data.search.records import MAX_QUERIES, MAX_RESULTS, Text
from sessionrank.tasks.model import Id, Model, Reply, Request
from sessionrank.tasks.search.ranker import SearchRanker
from sessionrank_models.arrays import Array
from sessionrank_models.search.cases import MAX_TURNS, Case, Document, Turn
from sessionrank_models.search.features import word_features
from sessionrank_models.search.network import SearchConfig
from sessionrank_models.search.systems import system_scores


class Candidate(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Id
    title: Text = ""
    text: Text = ""


class Shown(Candidate):
    clicked: StrictBool | None = None
    """null where it was not observed."""


class Earlier(BaseModel):
    model_config = ConfigDict(extra="forbid")

    query: Text
    results: list[Shown] = Field(default_factory=list, max_length=MAX_RESULTS)


class SearchRequest(Request):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "history": [{"query": "safari", "results": [{"id": "a", "title": "Big cats", "clicked": True}]}],
                    "query": "jaguar",
                    "candidates": [{"id": "b", "title": "Jaguar dealer"}, {"id": "c", "title": "Jaguar habitat"}],
                }
            ]
        }
    )

    history: list[Earlier] = Field(default_factory=list, max_length=MAX_QUERIES)
    """The session so far, oldest first."""
    query: Text
    candidates: Annotated[list[Candidate], Field(max_length=MAX_RESULTS)]

    def as_logged(self, now: datetime) -> dict[str, Any]:
        return {"query": self.query}

    def case(self) -> Case:
        history = tuple(Turn(turn.query, _distinct(turn.results)) for turn in self.history[-MAX_TURNS:])
        return Case(history, self.query, _distinct(self.candidates))


def _distinct(results: Sequence[Candidate]) -> tuple[Document, ...]:
    """As in a log, a repeated id keeps its first place and text, and any click."""
    firsts: dict[str, Document] = {}
    for result in results:
        first = firsts.get(result.id) or Document(**dict(result))
        clicked = getattr(result, "clicked", None) or first.clicked
        firsts[result.id] = Document(first.id, first.title, first.text, clicked)
    return tuple(firsts.values())


class SearchModel(Model[SearchRequest]):
    request_type = SearchRequest

    def __init__(self, folder: ModelFolder, device: str = "cpu") -> None:
        super().__init__(folder)
        self.ranker = SearchRanker.open(folder, device)

    def search(
        self,
        query: str,
        candidates: Sequence[Mapping[str, Any]],
        history: Sequence[Mapping[str, Any]] = (),
        k: int | None = None,
    ) -> Reply:
        """Order candidates, each `{"id", "title", "text"}`, after earlier `{"query", "results"}`. By default all."""
        return self.answer([self.parse({"history": history, "query": query, "candidates": candidates, "k": k})])[0]

    def answer(self, requests: Sequence[SearchRequest]) -> list[Reply]:
        cases = [request.case() for request in requests]
        ends = np.cumsum([len(case.candidates) for case in cases], dtype=np.int64)
        scores = self._scores(asked) if (asked := [case for case in cases if case.candidates]) else np.empty(0)
        replies = []
        for request, case, own in zip(requests, cases, np.split(scores, ends[:-1]), strict=False):
            replies.append(self._ordered(request, [candidate.id for candidate in case.candidates], own))
            if isinstance(config := self.ranker.config, SearchConfig) and config.suggests:
                example = config.example(case, self.ranker.tokens, self.ranker.statistics)
                replies[-1]["suggestions"] = self.ranker.network.suggestions(example)
        return replies

    def warm_up(self) -> None:
        self.search("a", [{"id": "a", "title": "a"}])

    def _scores(self, cases: Sequence[Case]) -> Array:
        words = cache(lambda: word_features(cases, self.ranker.statistics))
        return system_scores(
            self.served, words, lambda system: self.ranker.scores(cases, system), self.ranker.elm, self.ranker.position
        )
