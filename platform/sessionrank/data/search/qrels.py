"""Relevance judgments that come apart from a log."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from sessionrank.data.lists.numbers import to_numbers
from sessionrank.data.lists.table import filled_blocks, open_table
from sessionrank.data.logs.columns import plain_name
from sessionrank.data.logs.delimited import text_lines
from sessionrank.data.logs.events import as_text
from sessionrank.data.logs.source import reading, show, show_all
from sessionrank.data.search.impressions import USUAL_NAMES
from sessionrank.data.search.records import Query, Session
from sessionrank.errors import SessionRankError

KEYS = ("query_id", "topic", "query", "session")
"""What the judgments of a file may be by."""
_GRADE = re.compile(r"L?(-?\d+(\.\d+)?)")
_NAMES = {
    "key": " ".join(USUAL_NAMES[key] for key in KEYS),
    "id": USUAL_NAMES["id"],
    "grade": f"{USUAL_NAMES['grade']} score",
}


@dataclass(frozen=True)
class Qrels:
    grades: Mapping[str, Mapping[str, float]]
    """Key -> document -> grade."""

    def matches(self, session: Session) -> Counter[str]:
        """How many of the session's results are judged, by each of `KEYS`."""
        found: Counter[str] = Counter()
        for query in session.queries:
            for by in KEYS:
                judged = self.grades.get(_key(session, query, by), {})
                found[by] += sum(result.id in judged for result in query.results)
        return found

    def apply(self, session: Session, by: str) -> None:
        """Judgments of a whole topic or session say nothing of a query that has no results."""
        for query in session.queries:
            if query.results or by.startswith("query"):
                judged = self.grades.get(_key(session, query, by), {})
                query.judged = [grade for grade in judged.values() if grade > 0]
                for result in query.results:
                    result.grade = judged.get(result.id)


def read_qrels(paths: Iterable[str]) -> Qrels:
    """A document that is judged twice keeps its higher grade, and a negative grade counts as 0."""
    grades: dict[str, dict[str, float]] = defaultdict(dict)
    for path in paths:
        with reading(path):
            first = next((line for line in text_lines(path) if line.strip()), "")
            is_plain = len(_fields(first)) in (3, 4) and _GRADE.fullmatch(_fields(first)[-1])
            for key, document, grade in _plain(path) if is_plain else _table(path):
                if key and document:  # not so in a row of totals
                    judged = grades[" ".join(key.split())]
                    judged[document] = max(grade, judged.get(document, 0.0))
    return Qrels(dict(grades))


def _key(session: Session, query: Query, by: str) -> str:
    return {"query_id": query.id, "topic": session.topic, "query": query.query, "session": session.session}[by] or ""


def _fields(line: str) -> list[str]:
    by_tabs = [field.strip() for field in line.strip().split("\t")]
    return by_tabs if len(by_tabs) > 2 else line.split()


def _plain(path: str) -> Iterator[tuple[str, str, float]]:
    """TREC's `key 0 document grade`, or NTCIR's `key document L2`."""
    for number, line in enumerate(text_lines(path), 1):
        if line.strip():
            fields = _fields(line)
            if len(fields) not in (3, 4) or not (grade := _GRADE.fullmatch(fields[-1])):
                raise SessionRankError(
                    f"{path}, row {number}: expected a key, a document and a grade, not {show(line)}"
                )
            yield fields[0], fields[-2], float(grade[1])


def _table(path: str) -> Iterator[tuple[str, str, float]]:
    source = open_table(path, " ".join(_NAMES.values()).split())
    present = {plain_name(name): name for name in source.names}
    names = [next((present[name] for name in usual.split() if name in present), "") for usual in _NAMES.values()]
    if not all(names):
        raise SessionRankError(f"{path} needs the columns query (or topic), doc_id and grade: {show_all(source.names)}")
    for block in filled_blocks(source, names):
        keys, documents, grades = (block.columns[name] for name in names)
        numbers = to_numbers(grades, block.lines.to_numpy(), path, repr(names[2]), required=True)
        yield from zip(as_text(keys).to_pylist(), as_text(documents).to_pylist(), numbers.tolist(), strict=True)
