"""Ranking metrics for each example, and their means with bootstrap intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sessionrank_models.arrays import Array

CUTOFFS = (5, 10, 20)
UNLISTED = 2**15 - 1
RESAMPLES = 1000
MAX_GROUPS = 50_000

Figures = Mapping[str, Mapping[str, Array]]
"""System -> metric -> a value for each example."""


def target_ranks(items: Array, scores: Array, targets: Array) -> Array:
    """Each target's place in its list, from 1, behind all that it ties with. `UNLISTED` if it is not there.

    A list should be one longer than the last cut-off, which shows whether a tie reaches past that.
    """
    is_target = items == targets[:, None]
    target_scores = np.where(is_target, scores, -np.inf).max(1, keepdims=True)
    return np.where(is_target.any(1), (scores >= target_scores).sum(1), UNLISTED).astype(np.int16)


def rank_metrics(ranks: Array, cutoffs: Sequence[int] = CUTOFFS) -> dict[str, Array]:
    """HR, MRR and nDCG at each cut-off, for examples with one relevant item."""
    ranks = ranks.astype(np.float64)
    gains = {"hr": np.ones_like(ranks), "mrr": 1 / ranks, "ndcg": 1 / np.log2(ranks + 1)}
    return {f"{name}@{k}": gain * (ranks <= k) for name, gain in gains.items() for k in cutoffs}


def means(figures: Figures, where: Array | slice = slice(None)) -> dict[str, dict[str, float]]:
    return {
        system: {name: float(values[where].mean()) for name, values in metrics.items()}
        for system, metrics in figures.items()
    }


def sliced(figures: Figures, masks: Mapping[str, Array]) -> dict[str, Any]:
    return {
        name: {"examples": int(where.sum()), "systems": means(figures, where) if where.any() else {}}
        for name, where in masks.items()
    }


def summarise(figures: Figures, groups: Array, paired: bool = False) -> dict[str, Any]:
    """Means over examples, and 95% intervals from a bootstrap over their groups (sessions or queries)."""
    (sums := GroupSums()).add(figures, np.unique(groups, return_inverse=True)[1])
    return sums.summary(paired)


class GroupSums:
    """All that means and intervals need of any number of examples. Past `MAX_GROUPS`, groups share their sums."""

    def __init__(self) -> None:
        self._sizes = np.zeros(0)
        self._sums: dict[tuple[str, str], Array] = {}
        self._highest: dict[tuple[str, str], float] = {}

    def add(self, figures: Figures, groups: Array) -> None:
        """Groups are numbered from 0."""
        groups = groups % MAX_GROUPS

        def added(sums: Array, values: Array | None) -> Array:
            total = np.bincount(groups, values, len(sums)).astype(np.float64)
            total[: len(sums)] += sums
            return total

        self._sizes = added(self._sizes, None)
        for system, metrics in figures.items():
            for name, values in metrics.items():
                key = system, name
                self._sums[key] = added(self._sums.get(key, np.zeros(0)), values)
                self._highest[key] = float(values.max(initial=self._highest.get(key, 1.0)))

    def summary(self, paired: bool = False) -> dict[str, Any]:
        """A bootstrap cannot draw what it has not seen, so on a few groups it is too narrow.

        An interval therefore allows for the share of groups, at 0 or at the top, that so few could have missed.
        For `paired` differences, those groups are as far from 0 as the furthest seen, on either side.
        """
        sums = np.stack([column[self._sizes > 0] for column in (*self._sums.values(), self._sizes)], axis=1)
        random, count, whole = np.random.default_rng(0), len(sums), sums.sum(0)
        totals = np.array(
            [np.bincount(random.integers(count, size=count), minlength=count) @ sums for _ in range(RESAMPLES)]
        )
        bounds = np.quantile(totals[:, :-1] / totals[:, -1:], [0.025, 0.975], axis=0).T.tolist()
        summary: dict[str, Any] = {"examples": int(whole[-1]), "systems": {}, "intervals": {}}
        missed = 1 - 0.025 ** (1 / count)
        averages, furthest = (whole[:-1] / whole[-1]).tolist(), np.abs(sums[:, :-1] / sums[:, -1:]).max(0).tolist()
        for (system, name), mean, (low, high), far in zip(self._sums, averages, bounds, furthest, strict=True):
            lowest, highest = (-far, far) if paired else (0, self._highest[system, name])
            summary["systems"].setdefault(system, {})[name] = mean
            summary["intervals"].setdefault(system, {})[name] = [
                min(low, mean + missed * (lowest - mean)),
                max(high, mean + missed * (highest - mean)),
            ]
        return summary
