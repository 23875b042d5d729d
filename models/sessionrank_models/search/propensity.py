"""How likely a result is to be looked at, by its rank.

In the position-based model a click needs a look, whose chance depends on the rank alone, and relevance, which depends
on the query and the document alone. So a document that one query showed at several ranks tells the two apart.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import isotonic_regression

from sessionrank_models.arrays import Array

LEAST = 0.05
"""No click counts more than 1 / LEAST times."""
RANKS = 50
"""Lower ranks are looked at as often as this one."""
_EXPONENTS = np.arange(0, 3.01, 0.05)
_SIGNIFICANT = 2.0
"""A log-likelihood ratio of about two standard errors."""
_PRIOR_CLICKS = 30


@dataclass(frozen=True)
class Propensities:
    source: Literal["given", "estimated", "no bias", "unknown", "off"] = "off"
    by_rank: tuple[float, ...] = (1.0,)
    """From the top, whose own is 1. The last also stands for all below it."""

    def at(self, places: Array) -> Array:
        """Places count from 0."""
        return np.array(self.by_rank).clip(LEAST)[np.minimum(places, len(self.by_rank) - 1)]


def estimate_propensities(pairs: Array, places: Array, clicked: Array) -> Propensities:
    """From a row for each result shown: a number for its query and document, its place, and whether it was clicked.

    Each pair's relevance is solved out of a Poisson likelihood. The result is drawn towards the best power of the rank.
    """
    pair, places = np.unique(pairs, return_inverse=True)[1], places.astype(np.int64).clip(max=RANKS - 1)
    cells, cell = np.unique(pair * RANKS + places, return_inverse=True)
    pair, place, shown, clicks = cells // RANKS, cells % RANKS, np.bincount(cell), np.bincount(cell, clicked)
    telling = (np.bincount(pair)[pair] > 1) & (np.bincount(pair, clicks)[pair] > 0)
    pair, place, shown, clicks = pair[telling], place[telling], shown[telling], clicks[telling]
    of_pair, ranks = np.bincount(pair, clicks), np.arange(1.0, place.max(initial=0) + 2)

    def expected(looks: Array) -> Array:
        """Each pair's clicks, shared out over the ranks at which it was shown."""
        seen = shown * looks[place]
        return np.asarray(of_pair[pair] * seen / np.bincount(pair, seen)[pair])

    likelihoods = np.array([clicks @ np.log(expected(ranks**-exponent)) for exponent in _EXPONENTS])
    plausible = _EXPONENTS[likelihoods > likelihoods.max() - _SIGNIFICANT]
    if not plausible[0]:
        return Propensities("no bias" if plausible[-1] < 0.5 else "unknown")
    looks = prior = ranks ** -_EXPONENTS[likelihoods.argmax()]
    weights = np.bincount(place, clicks, len(ranks)) + _PRIOR_CLICKS
    for _ in range(50):
        looks = weights / (np.bincount(place, expected(looks), len(ranks)) / looks + _PRIOR_CLICKS / prior)
    falling = np.exp(isotonic_regression(np.log(looks), weights=weights, increasing=False).x)
    return Propensities("estimated", tuple((falling / falling[0]).round(4).tolist()))
