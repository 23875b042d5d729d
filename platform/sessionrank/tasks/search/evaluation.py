"""The figures of a `search` model's systems, and their TREC run files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from sessionrank import storage
from sessionrank.config.search import Labels, Protocol
from sessionrank.evaluation.examples import content_digest
from sessionrank.evaluation.graded import counted_order, has_relevant, list_metrics, sample_rankings, session_metrics
from sessionrank.evaluation.lists import ANY_GRADE, ScoredLists
from sessionrank.evaluation.metrics import means, sliced, summarise
from sessionrank_models.arrays import Array
from sessionrank_models.rerank.lists import Lists

VALIDATION_METRIC = "ndcg@10"
_ORDER = ("final", "two_stage", "first_stage", "encoder", "bm25", "logged")
_NOT_SPACE = "".join(chr(code) for code in range(33, 127) if chr(code) != "%")


def list_weights(lists: Lists, weights: Array) -> Array | None:
    """What each list counts, which is the mean weight of its clicks. They average 1. None if all count the same."""
    if (weights == 1).all():
        return None
    clicks = lists.total(lists.labels.astype(np.float64))
    of_lists = np.where(clicks > 0, lists.total(lists.labels * weights) / clicks.clip(1), 0)
    return np.asarray(of_lists / (of_lists[clicks > 0].mean() if clicks.any() else 1))


def query_metrics(
    lists: Lists, judged: Lists, scores: Array, protocol: Protocol, cutoffs: Sequence[int] = (10,),
    weights: Array | None = None,
) -> dict[str, Array]:  # fmt: skip
    """A value for each query that has a relevant document. With clicks' `weights`, the values' mean is weighted."""
    linear, factors = protocol.gain == "linear", np.ones(1)
    if weights is not None and (of_lists := list_weights(lists, weights)) is not None:
        lists = judged = replace(lists, labels=lists.labels * weights)
        linear, factors = True, of_lists[has_relevant(lists, ANY_GRADE)]
    metrics = list_metrics(lists, scores, ANY_GRADE, judged, linear, cutoffs)
    return {name: values * factors for name, values in metrics.items() if name not in ("one_error", "coverage")}


def validation_scores(scored: ScoredLists, system: str, protocol: Protocol) -> Array:
    scores, weights = scored.scores[system], scored.about_rows["weight"]
    return query_metrics(scored.lists, scored.judged, scores, protocol, weights=weights)[VALIDATION_METRIC]


def report(
    scored: ScoredLists, protocol: Protocol, labels: Labels, cutoffs: Sequence[int], results: Path | None = None
) -> dict[str, Any] | None:
    """The `test` or `validation` section of `metrics.json`. None if no query has a relevant document.

    For a test, each query's figures go to `results`.
    """
    if not len(scored) or not (relevant := has_relevant(scored.judged, ANY_GRADE)).any():
        return None
    systems = {system: scored.scores[system] for system in _ORDER if system in scored.scores}
    weights = scored.about_rows["weight"]
    is_weighted = bool((weights != 1).any())

    def figures_with(weights: Array | None) -> dict[str, dict[str, Array]]:
        return {
            s: query_metrics(scored.lists, scored.judged, x, protocol, cutoffs, weights) for s, x in systems.items()
        }

    figures = figures_with(weights)
    summary, groups = scored.summary(figures, ANY_GRADE, results), scored.about_lists["group"][relevant]

    if is_weighted:
        summary["unweighted"] = means(figures_with(None))
    opening = np.array([name.endswith("-1") for name in scored.about_lists["name"][relevant]])
    summary["slices"] = sliced(figures, {"first": opening, "later": ~opening})
    if results:
        lists = scored.lists
        content = (
            scored.about_lists["name"],
            scored.about_rows["document"],
            lists.labels,
            scored.judged.labels,
            lists.lengths,
            *([weights] if is_weighted else []),
        )
        summary["digest"] = content_digest([[protocol.gain], *(part.tolist() for part in content)])
        summary["samples"] = sample_rankings(
            lists, scored.scores["final"], scored.about_lists["query"], scored.about_rows["document"]
        )

    of_judged = np.isin(scored.about_lists["session"], scored.about_lists["session"][relevant])
    whole, linear = scored.where(of_judged), protocol.gain == "linear"
    opens = np.append(True, whole.about_lists["session"][1:] != whole.about_lists["session"][:-1])
    by_session = {s: session_metrics(whole.lists, whole.scores[s], opens, protocol.forgetting, linear) for s in systems}
    of_sessions = summarise(by_session, whole.about_lists["group"][opens])
    for section in ("systems", "intervals"):
        for system in systems:
            summary[section][system] |= of_sessions[section][system]

    ours = figures["final"][VALIDATION_METRIC]
    leads = {system: {VALIDATION_METRIC: ours - theirs[VALIDATION_METRIC]} for system, theirs in figures.items()}
    paired = summarise(leads, groups, paired=True)
    return summary | {
        "sessions": of_sessions["examples"],
        "groups": len(np.unique(groups)),
        "queries_without_relevant": int((~relevant).sum()),
        "protocol": protocol.model_dump(include=set(Protocol.model_fields)) | {"evaluate_on": labels},
        "final_lead": {key: paired[key] for key in ("systems", "intervals")},
    }


def write_runs(scored: ScoredLists, folder: Path) -> None:
    """`SYSTEM.run` for each system, and `qrels.txt`, from which trec_eval gives the same figures.

    Scores are written as falling whole numbers, since trec_eval would order equal ones by document id.
    """
    lists, seen, names = scored.lists, Counter[str](), []
    for name in map(_word, scored.about_lists["name"]):
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}%{seen[name]}")
    documents, queries = (
        np.array([_word(document) for document in scored.about_rows["document"]]),
        lists.spread(np.array(names)),
    )
    for system, scores in scored.scores.items():
        rows = zip(queries, documents[counted_order(lists, scores)], lists.places + 1, strict=True)
        _write(folder / f"{system}.run", [f"{q} Q0 {d} {rank} {-rank} {system}" for q, d, rank in rows if d])
    lines = []
    for at, name in enumerate(names):
        own, judged = (
            slice(*lists.offsets[at : at + 2]),
            scored.judged.labels[slice(*scored.judged.offsets[at : at + 2])],
        )
        unlisted = Counter(judged[judged > 0].tolist()) - Counter(lists.labels[own].tolist())
        grades = [*zip(documents[own], lists.labels[own], strict=True)]
        grades += [(f"%unlisted-{number}", grade) for number, grade in enumerate(unlisted.elements())]
        lines += [f"{name} 0 {document} {grade:g}" for document, grade in grades if document and judged.any()]
    _write(folder / "qrels.txt", lines)


def _word(text: str) -> str:
    return quote(text, safe=_NOT_SPACE)


def _write(path: Path, lines: list[str]) -> None:
    with storage.publishing(path) as draft:
        draft.write_text("".join(f"{line}\n" for line in lines))
