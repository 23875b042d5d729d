"""The figures of a `rerank` model's systems on held-out lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sessionrank.data.lists.labelled import Labelled
from sessionrank.errors import SessionRankError
from sessionrank.evaluation.examples import content_digest, write_values
from sessionrank.evaluation.graded import has_relevant, list_metrics, sample_rankings
from sessionrank.evaluation.metrics import means, summarise
from sessionrank_models.arrays import Array
from sessionrank_models.rerank.ranker import ListRanker
from sessionrank_models.rerank.ratings import GENRE, GLOBAL_MEAN

VALIDATION_METRIC = "ndcg@10"


@dataclass(frozen=True)
class Scored:
    """Held-out lists with the scores of each system and, for ratings, its predictions."""

    data: Labelled
    scores: dict[str, Array]
    values: dict[str, Array]

    @classmethod
    def by(cls, ranker: ListRanker, served: str, data: Labelled) -> "Scored":
        scores = {system: ranker.scores(data.lists, system) for system in ranker.systems}
        values = {}
        if ranker.first_stage.value_output.numel():
            values = {system: ranker.values(data.lists, system) for system in ranker.systems}
            values = {"final": values[served], **values, "mean": data.lists.features[:, data.names.index(GLOBAL_MEAN)]}
        return cls(data, {"final": scores[served], **scores}, values)

    @classmethod
    def concat(cls, parts: Sequence["Scored"]) -> "Scored":
        scores = {system: np.concatenate([part.scores[system] for part in parts]) for system in parts[0].scores}
        values = {system: np.concatenate([part.values[system] for part in parts]) for system in parts[0].values}
        return cls(Labelled.concat([part.data for part in parts]), scores, values)

    def report(self, relevant_from: float, results: Path | None = None) -> dict[str, Any]:
        """The `test` or `validation` section of `metrics.json`. Lists with no relevant row are left out of it.

        For a test, each list's figures go to `results`.
        """
        lists, judged = self.data.lists, require_relevant(self.data, relevant_from, "the held-out part")
        figures = {system: list_metrics(lists, scores, relevant_from) for system, scores in self.scores.items()}
        summary = summarise(figures, self.data.groups[judged]) | {"lists_without_relevant": int((~judged).sum())}
        if results:
            write_values(results, figures, self.data.groups[judged])
            content = (self.data.groups, lists.lengths, lists.labels, judged)
            summary["digest"] = content_digest([[relevant_from], *(part.tolist() for part in content)])
            summary["samples"] = sample_rankings(lists, self.scores["final"], self.data.groups, lists.places + 1)
        if self.values:
            self._add_errors(summary)
        return summary

    def _add_errors(self, summary: dict[str, Any]) -> None:
        lists = self.data.lists
        errors = {system: {"rmse": (values - lists.labels) ** 2} for system, values in self.values.items()}
        overall = summarise(errors, lists.spread(self.data.groups))
        for section in ("systems", "intervals"):
            for system, squared in overall[section].items():
                summary[section].setdefault(system, {})["rmse"] = np.sqrt(squared["rmse"]).tolist()
        summary["ratings"], summary["genres"] = overall["examples"], {}
        for name, column in zip(self.data.names, lists.features.T, strict=True):
            if name.startswith(GENRE) and column.any():
                rmse = {system: squared["rmse"] ** 0.5 for system, squared in means(errors, column > 0).items()}
                summary["genres"][name.removeprefix(GENRE)] = {"ratings": int(column.sum()), "rmse": rmse}


def require_relevant(data: Labelled, relevant_from: float, part: str) -> Array:
    judged = has_relevant(data.lists, relevant_from)
    if not judged.any():
        raise SessionRankError(f"no list in {part} has a relevant row; check the labels, or set data.relevant_from")
    return judged
