"""How a search log is read, for a person to check before a job starts."""

from collections import Counter
from typing import Any

from sessionrank.config.items import ItemOptions
from sessionrank.config.search_log import SearchLogOptions
from sessionrank.data.search.files import FLAT, plan_search_log
from sessionrank.data.search.impressions import open_impressions
from sessionrank.data.search.qrels import read_qrels
from sessionrank.errors import SessionRankError

MAX_RESULTS = 5_000_000
PREVIEW_SESSIONS = 5


def inspect_search_log(path: str, options: SearchLogOptions) -> dict[str, Any]:
    """Counts and first sessions, as plain JSON values. It stops soon after `MAX_RESULTS`, with `complete` false."""
    log = plan_search_log(path, options)
    qrels, complete = read_qrels(log.qrels), True
    counts, matches, topics, documents = Counter[str](), Counter[str](), set[str | None](), set[str]()
    skipped: Counter[str] = Counter()
    preview: list[dict[str, Any]] = []
    for session in log.sessions():
        if counts["events"] >= MAX_RESULTS:
            complete = False
            break
        results = [result for query in session.queries for result in query.results]
        counts.update(sessions=1, queries=len(session.queries), events=len(results))
        counts.update(clicks=sum(bool(r.clicked) for r in results), graded=sum(r.grade is not None for r in results))
        matches += qrels.matches(session)
        skipped.update(session.skipped)
        topics.add(session.topic)
        documents.update(result.id for result in results)
        if len(preview) < PREVIEW_SESSIONS:
            preview.append({"session": session.session, "items": [query.query for query in session.queries]})
    if not preview:
        raise SessionRankError(f"{path} holds no search session")
    by, graded = matches.most_common(1)[0] if matches else (None, counts["graded"])
    return {
        "format": log.format,
        "files": len(log.files),
        "columns": open_impressions(log.files[0], options.columns)[1] if log.format == FLAT else None,
        "complete": complete,
        **counts,
        "graded": graded,
        "skipped": dict(skipped),
        "items": len(documents),
        "topics": len(topics - {None}),
        "qrels": {"files": len(log.qrels), "by": by} if log.qrels else None,
        "preview": preview,
    }


def item_table_of(options: ItemOptions) -> dict[str, Any]:
    if not options.items:
        return {}
    from sessionrank.data.items.table import read_items

    return {"item_table": read_items(options).summary}
