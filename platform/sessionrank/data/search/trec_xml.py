"""The XML of the TREC Session track, and of TianGong-ST and THUIR's user studies, which follow it."""

from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from sessionrank.data.logs.source import open_bytes, show
from sessionrank.data.search.records import Session, checking
from sessionrank.errors import SessionRankError

MAX_DEPTH = 32
_ID_TAGS = ("clueweb12id", "clueweb09id", "docid", "docno", "id", "url")
_EPOCH_FLOOR = 1e8
"""A smaller start time counts from the start of its session."""


def read_trec_xml(path: str) -> Iterator[Session]:
    for number, element in enumerate(_sessions(path), 1):
        name = element.get("num") or str(number)
        place = f"{path}, session {show(name)}"
        queries: list[dict[str, Any]] = []
        for interaction in (child for child in element if child.tag in ("interaction", "currentquery")):
            query = _query(interaction)
            if interaction.get("type") == "page" and queries and query["query"] in (queries[-1]["query"], ""):
                queries[-1]["results"] += query["results"]
            else:
                queries.append(query)
            _mark_clicks(interaction, queries[-1]["results"], place)
        topic = element.find("topic")
        session = {"session": name, "topic": None if topic is None else topic.get("num"), "time": _time(element)}
        with checking(place):
            yield Session.model_validate(session | {"queries": queries})


def _sessions(path: str) -> Iterator[Element]:
    """The text is taken as UTF-8 whatever it declares, since some files declare `utf8`, which is no XML name."""
    parser, parents = ElementTree.XMLParser(encoding="utf-8"), list[Element]()
    try:
        with open_bytes(path) as file:
            for event, element in ElementTree.iterparse(file, ("start", "end"), parser):
                if event == "start":
                    parents.append(element)
                    element.tag = element.tag.rpartition("}")[2].lower()
                    if len(parents) > MAX_DEPTH:
                        raise SessionRankError(f"{path}: the XML is nested deeper than the limit of {MAX_DEPTH}")
                elif parents.pop().tag == "session":
                    yield element
                    if parents:
                        parents[-1].remove(element)
    except ElementTree.ParseError as error:
        raise SessionRankError(f"{path} is not well-formed XML in UTF-8: {error}") from None


def _text(element: Element, *tags: str) -> str:
    """Of the first of these children that has any."""
    texts = ("".join(child.itertext()).strip() for tag in tags for child in element.findall(tag))
    return next(filter(None, texts), "")


def _time(element: Element) -> float | None:
    whole = element.get("starttime", "").strip().partition(".")[0]
    return float(whole) if whole.isdecimal() and float(whole) > _EPOCH_FLOOR else None


def _query(interaction: Element) -> dict[str, Any]:
    results = [
        {
            "id": _text(result, *_ID_TAGS),
            "title": _text(result, "title"),
            "text": _text(result, "snippet"),
            "clicked": False,
            "rank": result.get("rank", "").strip() or _text(result, "rank"),
        }
        for result in interaction.iterfind("results/result")
    ]
    query = {"query": _text(interaction, "query"), "id": _text(interaction, "query_id") or None}
    return query | {"time": _time(interaction), "results": results}


def _mark_clicks(interaction: Element, results: list[dict[str, Any]], place: str) -> None:
    """A click names its document, or its rank as the results number theirs: from 0 or from 1."""
    by = {key: {result[key]: result for result in results} for key in ("id", "rank")}
    for click in interaction.iterfind("clicked/click"):
        document, rank = _text(click, *_ID_TAGS), _text(click, "rank")
        if not (result := by["id"].get(document) or by["rank"].get(rank or None)):
            raise SessionRankError(f"{place}: a click on {show(document or rank)}, which is not among the results")
        result["clicked"] = True
