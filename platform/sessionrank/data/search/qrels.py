"""Relevance judgments that come apart from a log."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from sessionrank.data.search.impressions import USUAL_NAMES
from sessionrank.data.search.records import Query, Session
from sessionrank.data.tables.cells import as_text
from sessionrank.data.tables.formats import is_columnar
from sessionrank.data.tables.messages import show, show_all
from sessionrank.data.tables.numbers import to_numbers
from sessionrank.data.tables.rows import filled_blocks, open_rows
from sessionrank.data.tables.source import plain_name
from sessionrank.data.tables.streams import File
from sessionrank.errors import SessionRankError

KEYS = ("query_id", "topic", "query", "session", "query_in_session")
"""What the judgments of a file may be by."""
_GRADE = re.compile(r"L?(-?\d+(\.\d+)?)")
_NAMES = {
    "key": " ".join(USUAL_NAMES[key] for key in KEYS if key in USUAL_NAMES),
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


def read_qrels(files: Iterable[File | str]) -> Qrels:
    """A document that is judged twice keeps its higher grade, and a negative grade counts as 0."""
    grades: dict[str, dict[str, float]] = defaultdict(dict)
    for file in (File(file) if isinstance(file, str) else file for file in files):
        first = "" if is_columnar(file) else next((line for line in file.lines() if line.strip()), "")
        for key, document, grade in _plain(file) if _judgment(first) else _table(file):
            if key and document:  # not so in a row of totals
                judged = grades[" ".join(key.split())]
                judged[document] = max(grade, judged.get(document, 0.0))
    return Qrels(dict(grades))


def _key(session: Session, query: Query, by: str) -> str:
    if by == "query_in_session":
        return f"{session.session} {query.id or query.query}"
    return {"query_id": query.id, "topic": session.topic, "query": query.query, "session": session.session}[by] or ""


def _judgment(line: str) -> tuple[str, str, float] | None:
    """TREC's `key 0 document grade`, NTCIR's `key document L2`, or TianGong-ST's `n session query document grade`."""
    words, by_tabs = line.split(), [field.strip() for field in line.strip().split("\t")]
    if len(words) in (5, 6) and re.fullmatch(r"\d+ \d+ q?\d+", " ".join(words[:3])):  # tabs and spaces are mixed there
        fields = [f"{words[1]} {words[2]}", *words[3:5]]
    else:
        fields = by_tabs if len(by_tabs) > 2 else words
    grade = _GRADE.fullmatch(fields[-1]) if len(fields) in (3, 4) else None
    return (fields[0], fields[-2], float(grade[1])) if grade else None


def _plain(file: File) -> Iterator[tuple[str, str, float]]:
    for number, line in enumerate(file.lines(), 1):
        if judgment := _judgment(line):
            yield judgment
        elif line.strip():
            raise SessionRankError(f"{file}, row {number}: expected a key, a document and a grade, not {show(line)}")


def _table(file: File) -> Iterator[tuple[str, str, float]]:
    source = open_rows(file, " ".join(_NAMES.values()).split())
    present = {plain_name(name): name for name in source.names}
    names = [next((present[name] for name in usual.split() if name in present), "") for usual in _NAMES.values()]
    if not all(names):
        raise SessionRankError(f"{file} needs the columns query (or topic), doc_id and grade: {show_all(source.names)}")
    for block in filled_blocks(source, names):
        keys, documents, grades = (block.columns[name] for name in names)
        numbers = to_numbers(grades, block.lines, str(file), repr(names[2]), required=True)
        yield from zip(as_text(keys).to_pylist(), as_text(documents).to_pylist(), numbers.tolist(), strict=True)
