"""Logged sessions as the cases that a system is asked, with the answers kept apart from them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sessionrank.config.search import Labels, Protocol
from sessionrank.data.search.prepared import SearchShard
from sessionrank.data.search.records import Query, Session
from sessionrank_models.arrays import Array
from sessionrank_models.search.cases import MAX_TURNS, Case, Document, Turn

NO_RESULT = Document("")
"""Stands in the list of a query that is judged and has no results, which therefore scores 0."""


@dataclass(frozen=True)
class Question:
    name: str
    session: int
    """Counted within the shard."""
    group: str
    case: Case
    labels: Array
    judged: Array
    """The labels that the ideal order is made of."""
    counted: bool
    following: str
    moment: float
    """When its session began."""

    @property
    def teaches(self) -> bool:
        return bool(self.labels.max() > self.labels.min())


def questions(shard: SearchShard, protocol: Protocol, labels: Labels) -> Iterator[Question]:
    for number, (group, moment, session) in enumerate(shard.read()):
        turns = tuple(
            Turn(query.query, tuple(result.document(result.clicked) for result in query.results))
            for query in session.queries
        )
        asked = {at: found for at, query in enumerate(session.queries) if (found := _asked(query, protocol, labels))}
        first_counted = _first_counted(session, protocol, max(asked, default=0))
        for at, (candidates, values, judged) in asked.items():
            seen = min(at, first_counted) if protocol.protocol == "poss" else at
            case = Case(turns[max(seen - MAX_TURNS, 0) : seen], turns[at].query, candidates)
            following = turns[at + 1].query if at + 1 < len(turns) else ""
            name = f"{session.session}-{at + 1}"
            yield Question(name, number, group, case, values, judged, at >= first_counted, following, moment)


def _asked(query: Query, protocol: Protocol, labels: Labels) -> tuple[tuple[Document, ...], Array, Array] | None:
    graded = labels == "grades"
    results = [r for r in query.results if not (graded and protocol.unjudged == "skip" and r.grade is None)]
    values = [(result.grade if graded else result.clicked) or 0 for result in results]
    judged = (query.judged if graded and protocol.ideal == "judged" else None) or values
    if not judged:
        return None
    candidates = tuple(result.document() for result in results)
    return candidates or (NO_RESULT,), np.array(values or [0], np.float32), np.array(judged, np.float32)


def _first_counted(session: Session, protocol: Protocol, last: int) -> int:
    if protocol.protocol != "poss":
        return {"all": 0, "with_history": 1, "foss": last}[protocol.protocol]
    queries = enumerate(session.queries, 1)
    recorded = max((at for at, query in queries if any(r.clicked is not None for r in query.results)), default=0)
    return protocol.observed or (recorded if 0 < recorded <= last else last // 2 + 1)
