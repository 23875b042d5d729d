"""Telling whether a model has been trained on some sessions already."""

import numpy as np
import pyarrow as pa

from sessionrank.data.vocabulary import Vocabulary
from sessionrank_models.arrays import Array, Ragged, mixed, ranges
from sessionrank_models.recommend.prefixes import MAX_CLICKS

RUN = 5
"""So many sessions in a row do not recur by chance."""


def repeats_index(sessions: pa.Table, vocabulary: Vocabulary, index: Ragged) -> bool:
    """Whether `RUN` consecutive sessions stand in the index in the same order. For logs without a clock."""
    encoded = vocabulary.encode(sessions["items"])
    known = encoded.keep(encoded.values >= 0).take(np.arange(len(encoded)), MAX_CLICKS)
    theirs, ours = _hashes(known), _hashes(index)
    return bool(np.isin(_run_hashes(theirs), _run_hashes(ours)).any())


def _hashes(sessions: Ragged) -> Array:
    places = ranges(np.zeros(len(sessions), np.int64), sessions.lengths)
    hashes = np.zeros(len(sessions), np.uint64)
    np.add.at(hashes, sessions.rows, mixed((sessions.values + np.int64(1)) * MAX_CLICKS + places))
    return hashes[sessions.lengths > 1]


def _run_hashes(hashes: Array) -> Array:
    runs = np.zeros(max(len(hashes) - RUN + 1, 0), np.uint64)
    for shift in range(RUN):
        runs = mixed(runs) + hashes[shift : shift + len(runs)]
    return runs
