"""The requests of a `rerank` model, and how they are answered."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.data.lists.labelled import MAX_FEATURES
from sessionrank.data.tables.numbers import to_single
from sessionrank.errors import SessionRankError
from sessionrank.tasks.model import MAX_LIST, Id, Model, Reply, Request
from sessionrank.tasks.rerank.ranker import ListRanker
from sessionrank_models.arrays import Array, offsets_of
from sessionrank_models.rerank.lists import Lists

Value = Annotated[float, Field(strict=True)] | bool | None


class Candidate(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Id
    features: Annotated[list[Value] | dict[str, Value], Field(max_length=MAX_FEATURES + 1)]
    """All of them in the model's order, or any of them by name. null is a missing value."""


class RerankRequest(Request):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"candidates": [{"id": "a", "features": {"1": 0.5, "2": None}}]}]}
    )

    candidates: Annotated[list[Candidate], Field(max_length=MAX_LIST)]


class RerankModel(Model[RerankRequest]):
    request_type = RerankRequest

    def __init__(self, folder: ModelFolder, device: str = "cpu") -> None:
        super().__init__(folder)
        self.ranker = ListRanker.open(folder, device)
        self.features, self._systems = self.ranker.features, self.ranker.systems
        self._places = {name: place for place, name in enumerate(self.features)}

    def rerank(self, candidates: Sequence[Mapping[str, Any]], k: int | None = None) -> Reply:
        """Order candidates, each `{"id": ..., "features": ...}`. By default all are returned."""
        return self.answer([self.parse({"candidates": candidates, "k": k})])[0]

    def check(self, request: RerankRequest) -> None:
        for number, candidate in enumerate(request.candidates):
            given, place = candidate.features, f"candidates.{number}.features"
            if isinstance(given, list) and len(given) != len(self.features):
                raise SessionRankError(f"{place}: has {len(given)} values, and the model has {len(self.features)}")
            if isinstance(given, dict) and (unknown := given.keys() - self._places.keys()):
                raise SessionRankError(f"{place}: the model has no feature {min(unknown)[:60]!r}")

    def answer(self, requests: Sequence[RerankRequest]) -> list[Reply]:
        lengths = np.array([len(request.candidates) for request in requests], np.int64)
        scores = np.empty(0)
        if lengths.any():
            features = self._matrix([candidate for request in requests for candidate in request.candidates])
            lists = Lists(offsets_of(lengths[lengths > 0]), features, np.zeros(len(features), np.float32))
            scores = self._systems.scores(lists, self.served)
        return list(map(self._ordered, requests, np.split(scores, np.cumsum(lengths)[:-1])))

    def _ordered(self, request: RerankRequest, scores: Array) -> Reply:
        """Ties keep their order."""
        order = np.argsort(-scores, kind="stable")[: request.k]
        return self._reply(request, [request.candidates[at].id for at in order], scores[order].tolist())

    def warm_up(self) -> None:
        self.rerank([{"id": "", "features": {}}])

    def _matrix(self, candidates: Sequence[Candidate]) -> Array:
        absent = 0.0 if self.ranker.sparse else None
        rows = [
            given if isinstance(given, list) else [given.get(name, absent) for name in self.features]
            for given in (candidate.features for candidate in candidates)
        ]
        return to_single(np.array(rows, np.float64))
