"""The requests of a `recommend` model, and how they are answered."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Discriminator, Field, StrictBool, Tag

from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.data.history import MAX_EARLIER
from sessionrank.tasks.model import DEFAULT_K, MAX_K, MAX_LIST, Id, Model, Reply, Request
from sessionrank.tasks.recommend.ranker import ClickRanker
from sessionrank_models.arrays import Array, Ragged
from sessionrank_models.recommend.marks import NO_TIME
from sessionrank_models.recommend.prefixes import Prefixes
from sessionrank_models.recommend.scores import Scores

_EPOCH = datetime.fromtimestamp(0, UTC)
Ids = Annotated[list[Id], Field(max_length=MAX_LIST)]


class Click(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Id
    event: Id | None = None
    """Its type, as the log spells it, in any letter case."""
    time: datetime | None = None
    """ISO 8601, or seconds or milliseconds since 1970. Without a zone it is UTC."""


def _kind(value: Any) -> str:
    return "click" if isinstance(value, dict | Click) else "id"


Clicks = Annotated[
    list[Annotated[Annotated[Id, Tag("id")] | Annotated[Click, Tag("click")], Discriminator(_kind)]],
    Field(max_length=MAX_LIST),
]


class RecommendRequest(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"items": ["sku-1", "sku-7"], "k": 10}]})

    items: Clicks
    """The session so far, oldest first: ids, or clicks with their event type and time."""
    earlier: Clicks = Field(default_factory=list)
    """The user's clicks before this session, for a model that was trained with `data.history=user`."""
    exclude: Ids = Field(default_factory=list)
    """Items never to return."""
    exclude_seen: StrictBool = False
    """Do not return the session's own items."""
    candidates: Ids | None = None
    """Return only these items."""


class RecommendModel(Model[RecommendRequest]):
    request_type = RecommendRequest

    def __init__(self, folder: ModelFolder, device: str = "cpu") -> None:
        super().__init__(folder)
        ranker = ClickRanker.open(folder, device)
        self.vocabulary, self.recommender = ranker.vocabulary, ranker.recommender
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

    def answer(self, requests: Sequence[RecommendRequest]) -> list[Reply]:
        prefixes = self._prefixes(requests)
        replies: dict[int, Reply] = {}
        for rows, ranking in self.recommender.chunks(prefixes):
            chunk = [requests[row] for row in rows]
            for row, request, (items, scores) in zip(
                rows, chunk, self._select(chunk, ranking[self.served]), strict=True
            ):
                replies[row] = reply = self._reply(
                    request, [self._ids[item] for item in items.tolist()], scores.tolist()
                )
                given = (*_ids(request.items), *(request.candidates or ()))
                if unknown := [item for item in given if item not in self._numbers]:
                    reply["unknown"] = list(dict.fromkeys(unknown))
                if self.recommender.signals.use_events and (events := self._unknown_events(request)):
                    reply["unknown_events"] = events
                if prefixes.start[row] == prefixes.end[row]:
                    reply["fallback"] = True
        return [replies[row] for row in range(len(requests))]

    def warm_up(self) -> None:
        self.answer([RecommendRequest(items=self._ids[:1], k=MAX_K, exclude_seen=True)])
        self.answer([RecommendRequest(items=self._ids[:3])] * 2)
        self.answer([RecommendRequest(items=self._ids[:2], candidates=self._ids[:2]), RecommendRequest(items=[])])

    def _prefixes(self, requests: Sequence[RecommendRequest]) -> Prefixes:
        signals, sessions, earlier = self.recommender.signals, [], []
        for request in requests:
            before = self._as_logged(request.earlier)[-MAX_EARLIER:] if signals.use_history else []
            sessions.append(before + self._as_logged(request.items))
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

    def _unknown_events(self, request: RecommendRequest) -> list[str]:
        events = dict.fromkeys(map(_event, self._as_logged(request.earlier + request.items)))
        return [event for event in events if event and event not in self._events]

    def _known(self, ids: Sequence[str]) -> list[int]:
        return [number for number in map(self._numbers.get, ids) if number is not None]

    def _select(self, requests: Sequence[RecommendRequest], scores: Scores) -> list[tuple[Array, Array]]:
        """The best k of each request, among the items that it allows."""
        ks = [request.k or DEFAULT_K for request in requests]
        banned = [set(self._known(r.exclude + _ids(r.items) if r.exclude_seen else r.exclude)) for r in requests]
        depths = [k + len(items) for k, items, r in zip(ks, banned, requests, strict=True) if r.candidates is None]
        lists = list(zip(*scores.top(min(max(depths, default=1), len(self._ids))), strict=True))
        if len(depths) < len(requests):
            given = Ragged.from_rows([sorted(set(self._known(r.candidates or ())), reverse=True) for r in requests])
            values = Ragged(given.offsets, scores.at(given))
            for row in (row for row, request in enumerate(requests) if request.candidates is not None):
                order = np.argsort(-values[row], kind="stable")
                lists[row] = given[row][order], values[row][order]
        chosen = []
        for (items, item_scores), k, unwanted in zip(lists, ks, banned, strict=True):
            allowed = np.flatnonzero(~np.isin(items, list(unwanted)))[:k] if unwanted else slice(k)
            chosen.append((items[allowed], item_scores[allowed]))
        return chosen


def _ids(clicks: Sequence[str | Click]) -> list[str]:
    return [click if isinstance(click, str) else click.id for click in clicks]


def _event(click: str | Click) -> str:
    return "" if isinstance(click, str) else (click.event or "").strip().lower()


def _milliseconds(click: str | Click) -> int:
    if isinstance(click, str) or click.time is None:
        return NO_TIME
    return (click.time.replace(tzinfo=click.time.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)
