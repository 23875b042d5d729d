"""Paired tests between two systems on the same examples."""

import numpy as np
from scipy.special import stdtr

from sessionrank_models.arrays import Array


def paired_p_value(differences: Array, groups: Array) -> float:
    """Two-sided, that the mean difference is 0: a t-test whose standard error is clustered by group.

    A session's examples succeed and fail together, so counting them as independent would overstate the evidence.
    """
    _, group = np.unique(groups, return_inverse=True)
    count, mean = int(group.max()) + 1, differences.mean()
    if count < 2 or not differences.any():
        return 1.0
    spread = np.sqrt((np.bincount(group, differences - mean) ** 2).sum() * count / (count - 1)) / len(differences)
    return float(2 * stdtr(count - 1, -abs(mean) / spread)) if spread else 0.0


def holm(p_values: Array) -> Array:
    """Adjusted so that the chance of any false finding among them all is at most the level chosen."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
