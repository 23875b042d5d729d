"""How a `recommend` model answers its requests."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.data.history import MAX_EARLIER
from sessionrank.data.items.encoding import read_columns
from sessionrank.errors import SessionRankError
from sessionrank.tasks.conditions import Constrained
from sessionrank.tasks.constraints import Constraints
from sessionrank.tasks.model import DEFAULT_K, MAX_K, Model, Reply, validated
from sessionrank.tasks.recommend.ranker import ClickRanker
from sessionrank.tasks.recommend.requests import Click, RecommendRequest, SimilarRequest
from sessionrank.tasks.recommend.selection import Wish, select
from sessionrank_models.arrays import Array, Ragged
from sessionrank_models.recommend.marks import NO_TIME
from sessionrank_models.recommend.prefixes import Prefixes
from sessionrank_models.recommend.scores import Scores

_EPOCH = datetime.fromtimestamp(0, UTC)


class RecommendModel(Model[Constrained]):
    request_type = RecommendRequest
    other_routes = (("similar", SimilarRequest),)

    def __init__(self, folder: ModelFolder, device: str = "cpu") -> None:
        super().__init__(folder)
        ranker = ClickRanker.open(folder, device)
        self.vocabulary, self.recommender = ranker.vocabulary, ranker.recommender
        self._constraints = Constraints(read_columns(folder.path), len(self.vocabulary))
        self._events = {event: number for number, event in enumerate(ranker.signals.events, 1)}
        self._kept = {event.strip().lower() for event in folder.manifest["data"].get("events") or ()}

    @cached_property
    def _ids(self) -> list[str]:
        return list(self.vocabulary.ids.to_pylist())

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {item: number for number, item in enumerate(self._ids)}

    def recommend(self, items: Sequence[str | dict[str, Any]], k: int = DEFAULT_K, **options: Any) -> Reply:
        """The next items for a session, oldest click first. The options are a request's other fields."""
        return self.answer([self.parse({"items": items, "k": k, **options})])[0]

    def similar(self, item: str, k: int = DEFAULT_K, **options: Any) -> Reply:
        """The other items whose vectors have the highest cosine with this one's."""
        self.check(request := validated(SimilarRequest, {"item": item, "k": k, **options}))
        return self.answer([request])[0]

    def embeddings(self) -> pa.Table:
        """Each item's `id`, and its `vector` at unit length."""
        if not (vectors := self.recommender.unit_vectors).size:
            raise SessionRankError(f"{self.name} is no network, so its items have no vectors")
        return pa.table(
            [self.vocabulary.ids, pa.FixedSizeListArray.from_arrays(vectors.flatten(), vectors.shape[1])],
            ["id", "vector"],
        )

    def check(self, request: Constrained) -> None:
        self._constraints.check(request)

    def answer(self, requests: Sequence[Constrained]) -> list[Reply]:
        replies: dict[int, Reply] = {}
        for rows, scores, is_fallback in self._scored(requests):
            wishes = [self._wish(requests[row]) for row in rows]
            for row, (items, values) in zip(
                rows, select(wishes, scores, self._constraints, len(self._ids)), strict=True
            ):
                request = requests[row]
                replies[row] = reply = self._reply(request, [self._ids[at] for at in items.tolist()], values.tolist())
                given = (*_ids(_session(request)), *(getattr(request, "candidates", None) or ()))
                if unknown := [item for item in given if item not in self._numbers]:
                    reply["unknown"] = list(dict.fromkeys(unknown))
                if self.recommender.signals.use_events and (events := self._unknown_events(request)):
                    reply["unknown_events"] = events
                if is_fallback:
                    reply["fallback"] = True
        return [replies[row] for row in range(len(requests))]

    def warm_up(self) -> None:
        self.answer([RecommendRequest(items=self._ids[:1], k=MAX_K, exclude_seen=True)])
        self.answer([RecommendRequest(items=self._ids[:3])] * 2)
        self.answer([RecommendRequest(items=self._ids[:2], candidates=self._ids[:2]), RecommendRequest(items=[])])
        self.answer([SimilarRequest(item=self._ids[0])])
        for name in self._constraints.names:
            self._constraints.capped(np.zeros(1, np.int32), {name: 1}, 1)
            self.recommend([], filter={name: []})

    def _scored(self, requests: Sequence[Constrained]) -> Iterator[tuple[Array, Scores, bool]]:
        """Some of the requests at a time, their scores, and whether these are mere popularity."""
        prefixes, model = self._prefixes(requests), self.recommender
        by_vector = np.array([isinstance(each, SimilarRequest) and model.network is not None for each in requests])
        for own, similar in ((np.flatnonzero(~by_vector), False), (np.flatnonzero(by_vector), True)):
            for rows, ranking in model.chunks(prefixes.take(own)) if len(own) else ():
                yield own[rows], ranking["similar" if similar else self.served], not ranking.prefixes.lengths.any()

    def _prefixes(self, requests: Sequence[Constrained]) -> Prefixes:
        signals, sessions, earlier = self.recommender.signals, [], []
        for request in requests:
            before = self._as_logged(getattr(request, "earlier", []))[-MAX_EARLIER:] if signals.use_history else []
            sessions.append(before + self._as_logged(_session(request)))
            earlier += [True] * len(before) + [False] * (len(sessions[-1]) - len(before))
        items = Ragged.from_rows([[self._numbers.get(item, -1) for item in _ids(clicks)] for clicks in sessions])
        if not signals.marked:
            return Prefixes.whole(items)
        clicks = [click for clicks in sessions for click in clicks]
        events = np.array([self._events.get(_event(click), 0) for click in clicks], np.int32)
        times = np.array(list(map(_milliseconds, clicks)), np.int64)
        return Prefixes.whole(items, signals.marks(items.offsets, events, times, np.array(earlier)))

    def _as_logged(self, clicks: list[str | Click]) -> list[str | Click]:
        """Without the types that `data.events` left out of the log."""
        return [click for click in clicks if _event(click) in ("", *self._kept)] if self._kept else clicks

    def _unknown_events(self, request: Constrained) -> list[str]:
        events = dict.fromkeys(map(_event, self._as_logged(getattr(request, "earlier", []) + _session(request))))
        return [event for event in events if event and event not in self._events]

    def _known(self, ids: Sequence[str]) -> list[int]:
        return [number for number in map(self._numbers.get, ids) if number is not None]

    def _wish(self, request: Constrained) -> Wish:
        seen = _ids(_session(request)) if getattr(request, "exclude_seen", True) else []
        allowed = self._constraints.allowed(request.filter) if request.filter else None
        if (candidates := getattr(request, "candidates", None)) is not None:
            given = np.zeros(len(self._ids), bool)
            given[self._known(candidates)] = True
            allowed = given if allowed is None else allowed & given
        return Wish(request.k or DEFAULT_K, [*{*self._known(request.exclude + seen)}], allowed, request.max_per)


def _session(request: Any) -> list[str | Click]:
    return [request.item] if isinstance(request, SimilarRequest) else request.items


def _ids(clicks: Sequence[str | Click]) -> list[str]:
    return [click if isinstance(click, str) else click.id for click in clicks]


def _event(click: str | Click) -> str:
    return "" if isinstance(click, str) else (click.event or "").strip().lower()


def _milliseconds(click: str | Click) -> int:
    if isinstance(click, str) or click.time is None:
        return NO_TIME
    return (click.time.replace(tzinfo=click.time.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)
