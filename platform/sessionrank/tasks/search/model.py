"""The requests of a `search` model, and how they are answered."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.data.search.documents import Documents
from sessionrank.data.search.records import MAX_QUERIES, MAX_RESULTS, Features, Text
from sessionrank.data.tables.messages import show, show_all
from sessionrank.errors import SessionRankError
from sessionrank.tasks.conditions import Constrained
from sessionrank.tasks.constraints import Constraints
from sessionrank.tasks.model import Id, Model, Reply
from sessionrank.tasks.search.ranker import SearchRanker
from sessionrank_models.arrays import Array
from sessionrank_models.search.cases import MAX_TURNS, Case, Document, Turn
from sessionrank_models.search.network import SearchConfig


class Candidate(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Id
    title: Text = ""
    text: Text = ""
    """With an item table, the id alone will do."""
    features: Features = Field(default_factory=dict)
    """Numbers by the names that the training log gave them."""


class Shown(Candidate):
    clicked: StrictBool | None = None
    """null where it was not observed."""


class Earlier(BaseModel):
    model_config = ConfigDict(extra="forbid")

    query: Text
    results: list[Shown] = Field(default_factory=list, max_length=MAX_RESULTS)


class SearchRequest(Constrained):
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

    def case(self, table: Documents) -> Case:
        history = tuple(Turn(turn.query, _distinct(turn.results, table)) for turn in self.history[-MAX_TURNS:])
        return Case(history, self.query, _distinct(self.candidates, table))


def _distinct(results: Sequence[Candidate], table: Documents) -> tuple[Document, ...]:
    """As in a log, a repeated id keeps its first place and text, and any click."""
    firsts: dict[str, Document] = {}
    for result in results:
        first = firsts.get(result.id) or table.filled(Document(**dict(result)))
        clicked = getattr(result, "clicked", None) or first.clicked
        firsts[result.id] = replace(first, clicked=clicked)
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
        **options: Any,
    ) -> Reply:
        """Order candidates, each `{"id", "title", "text"}`, after earlier `{"query", "results"}`. By default all.

        The options are a request's other fields.
        """
        request = {"history": history, "query": query, "candidates": candidates, "k": k, **options}
        return self.answer([self.parse(request)])[0]

    def check(self, request: SearchRequest) -> None:
        self._constraints.check(request)
        known, given = self.ranker.features, request.candidates
        if unknown := {name for candidate in given for name in candidate.features}.difference(known):
            others = f"its features are {show_all(known)}" if known else "its training log had none"
            raise SessionRankError(f"candidates: the model has no feature {show(min(unknown))}; {others}")
        rows = self.ranker.documents.rows
        if len(given) > 1 and not any(each.title or each.text or each.features or each.id in rows for each in given):
            cause = (
                f"the item table has none of these ids, such as {show(given[0].id)}"
                if rows
                else "the model has no item table"
            )
            raise SessionRankError(f"candidates: they would all tie, since none has a title or text, and {cause}")

    def answer(self, requests: Sequence[SearchRequest]) -> list[Reply]:
        cases = [request.case(self.ranker.documents) for request in requests]
        ends = np.cumsum([len(case.candidates) for case in cases], dtype=np.int64)
        scores = self._scores(asked) if (asked := [case for case in cases if case.candidates]) else np.empty(0)
        return list(map(self._reply_to, requests, cases, np.split(scores, ends[:-1])))

    def warm_up(self) -> None:
        self.search("a", [{"id": "a", "title": "a"}])
        for name in self._constraints.names:
            self.search("a", [{"id": "a", "title": "a"}], filter={name: []}, max_per={name: 1})

    @cached_property
    def _constraints(self) -> Constraints:
        """A last, empty row stands for every document that the table lacks."""
        columns = self.ranker.documents.columns
        empty = columns.take(pa.nulls(1, pa.int64()))
        return Constraints(pa.concat_tables([columns, empty]), len(self.ranker.documents) + 1)

    def _scores(self, cases: Sequence[Case]) -> Array:
        if self.served in self.ranker.networks:
            return self.ranker.network_scores(cases, self.served)
        of_network = partial(self.ranker.network_scores, cases)
        return self.ranker.system_scores(self.served, self.ranker.views(cases), of_network)

    def _reply_to(self, request: SearchRequest, case: Case, scores: Array) -> Reply:
        """The whole ranking, less what the request does not allow. Ties keep their order."""
        ids, table, banned = (
            [candidate.id for candidate in case.candidates],
            self.ranker.documents,
            set(request.exclude),
        )
        order = np.array([at for at in np.argsort(-scores, kind="stable") if ids[at] not in banned], np.int64)
        rows = np.array([table.rows.get(name, len(table)) for name in ids], np.int64)
        if request.filter:
            order = order[self._constraints.allowed(request.filter)[rows[order]]]
        if request.max_per and len(order):
            order = order[self._constraints.capped(rows[order], request.max_per, len(order))]
        reply = self._reply(request, [ids[at] for at in order[: request.k]], scores[order[: request.k]].tolist())
        if unknown := [candidate.id for candidate in case.candidates if candidate.is_blank]:
            reply["unknown"] = unknown
        if isinstance(config := self.ranker.config, SearchConfig) and config.suggests:
            example = config.example(case, self.ranker.tokens, self.ranker.statistics)
            reply["suggestions"] = self.ranker.network.suggestions(example)
        return reply
