"""Re-ranker features from the prefix, the index and the first stage.

A saved re-ranker names its features. So a new one may be added freely, but a name must keep its meaning.
"""

from collections.abc import Sequence

import numpy as np

from sessionrank_models.arrays import Array, Ragged, kernel
from sessionrank_models.recommend.index import SessionIndex
from sessionrank_models.recommend.prefixes import MAX_CLICKS

Columns = dict[str, Array]
"""Each feature's value for each candidate."""
RECENT_ITEMS = 30
"""Similarity and co-occurrence look at this many of the session's latest distinct items."""
FADING = 0.75
POSTINGS = 200
"""Co-occurrence is counted in this many of an item's newest sessions."""
_HORIZONS = (0.01, 0.05, 0.25)
"""Recent popularity fades over these shares of the index."""
_IN_THE_SESSION = (
    *("score", "behind the best", "rank", "kNN votes", "kNN share", "kNN rank"),
    *("in the session", "clicks", "recency in clicks", "recency in items", "is last", "is second last", "clicked once"),
    *("log clicks", "share of clicks", "share of the most clicks"),
    *(f"seen, {name}" for name in ("novelty", "length", "popularity", "repeat rate", "behind the best", "kNN votes")),
    *("length", "novelty", "distinct share", "clicks on the last", "best score", "score range", "best kNN votes"),
    *("popularity of the last", "repeat rate of the last"),
)
STATISTICS = (
    *("popularity", "repeat rate", "immediate repeat rate", "log sessions", "mean session length"),
    *("last seen", "first seen", *(f"recent {share}" for share in _HORIZONS)),
)
_SIMILARITIES = ("last", "second last", "most", "mean", "fading")
_CO_OCCURRENCES = (
    *("directly after", "soon after", "soon before", "together", "together lately", "near the second last"),
    *("fading cosine", "cosine", "share met", "most met at once"),
)
FORMAT_1 = (*_IN_THE_SESSION, *STATISTICS, *(f"vector {name}" for name in _SIMILARITIES), *_CO_OCCURRENCES)
"""The features of a re-ranker that names none."""


def named(names: Sequence[str], matrix: Array) -> Columns:
    return dict(zip(names, matrix.T, strict=True))


def item_statistics(index: SessionIndex, counts: Array) -> Array:
    """[items, STATISTICS]. Ages are shares of the index, so they mean the same after it has grown."""
    clicks, sets = index.sessions, index.sets

    def tally(items: Array, weights: Array | None = None) -> Array:
        return np.bincount(items, weights, index.items)

    def rate(hits: Array, tries: Array) -> Array:
        return np.asarray((hits + 3 * hits.sum() / max(tries.sum(), 1)) / (tries + 3))

    clicked, sessions, age = tally(clicks.values), tally(sets.values), 1 - (sets.rows + 1) / len(sets)
    again = (clicks.values[1:] == clicks.values[:-1]) & (np.diff(clicks.rows) == 0)
    newest, oldest = np.ones(index.items), np.zeros(index.items)
    np.minimum.at(newest, sets.values, age)
    np.maximum.at(oldest, sets.values, age)
    columns = [
        np.log1p(counts),
        rate(clicked - sessions, clicked),
        rate(tally(clicks.values[1:][again]), clicked),
        np.log1p(sessions),
        rate(tally(sets.values, np.log1p(clicks.lengths)[sets.rows]), sessions),
        np.log(newest + 1e-3),
        np.log(oldest + 1e-3),
        *(np.log1p(tally(sets.values, np.exp(-age / share))) for share in _HORIZONS),
    ]
    return np.stack(columns, axis=1, dtype=np.float32)


def in_the_session(
    items: Ragged, clicks: Ragged, statistics: Array,
    first: Array, first_top: Array, votes: Array, knn_top: Array, tops: tuple[Ragged, Ragged],
) -> Columns:  # fmt: skip
    """`tops` are the candidates that the first stage and kNN gave."""
    matrix = _in_the_session(
        items.offsets, items.values, clicks.offsets, clicks.values, statistics, first, tops[0].find(items),
        first_top.astype(float), votes, tops[1].find(items), knn_top[:, 0].copy(), tops[1].offsets[1],
    )  # fmt: skip
    return named(_IN_THE_SESSION, matrix)


def similarities(kind: str, items: Ragged, recent: Ragged, vectors: Array) -> Columns:
    matrix = _similarities(items.offsets, items.values, recent.offsets, recent.values, vectors)
    return named([f"{kind} {name}" for name in _SIMILARITIES], matrix)


def co_occurrences(items: Ragged, recent: Ragged, index: SessionIndex) -> Columns:
    lists = (items, recent, index.postings, index.sessions)
    return named(_CO_OCCURRENCES, _co_occurrences(*(array for each in lists for array in vars(each).values())))


@kernel()
def _in_the_session(
    offsets: Array, items: Array, click_offsets: Array, all_clicks: Array, statistics: Array,
    first: Array, in_first: Array, first_top: Array, votes: Array, in_knn: Array, knn_best: Array, knn_depth: int,
) -> Array:  # fmt: skip
    """How a candidate stands with the first stage, with kNN and in the session, and what kind of session that is.

    `in_first` and `in_knn` are its place in the two systems' flattened tops, or -1.
    """
    out, depth = np.empty((len(items), 31), np.float32), first_top.shape[1]
    own, counts, since = np.empty(MAX_CLICKS, np.int64), np.empty(MAX_CLICKS, np.int64), np.empty(MAX_CLICKS, np.int64)
    for row in range(len(offsets) - 1):
        clicks, distinct, singles, most = all_clicks[click_offsets[row] : click_offsets[row + 1]], 0, 0, 0
        length, last, best, best_votes = len(clicks), clicks[-1], first_top[row, 0], max(knn_best[row], 0.0)
        for back in range(length):  # the session's items, the latest first
            place = _place(own, distinct, clicks[length - 1 - back])
            if place == distinct:
                own[place], counts[place], since[place] = clicks[length - 1 - back], 0, back
                distinct += 1
            counts[place] += 1
        for count in counts[:distinct]:
            singles, most = singles + (count == 1), max(most, count)
        novelty = np.log((singles + 0.5) / (length - singles + 1))  # Good-Turing odds of a new item
        of_session = (
            float(length),
            novelty,
            distinct / length,
            float(counts[0]),
            best / 10,
            (best - first_top[row, -1]) / 10,
            np.log1p(10 * best_votes),
            np.float64(statistics[last, 0]),
            np.float64(statistics[last, 1]),
        )
        for at in range(offsets[row], offsets[row + 1]):
            item, place, vote = items[at], _place(own, distinct, items[at]), max(votes[at], 0.0)
            seen, count = 1.0 * (place < distinct), counts[place] if place < distinct else 0
            behind, knn = (first[at] - best) / 10, np.log1p(10 * vote)
            columns = (
                first[at] / 10,
                behind,
                np.log1p(2 * depth if in_first[at] < 0 else in_first[at] - row * depth),
                knn,
                np.sqrt(vote / (best_votes + 1e-9)),
                np.log1p(2 * knn_depth if in_knn[at] < 0 else in_knn[at] - row * knn_depth),
                seen,
                float(count),
                1 / np.sqrt(1 + since[place]) if seen else 0.0,  # recency in clicks
                seen / np.sqrt(1 + place),  # and in items
                seen * (place == 0),
                seen * (place == 1),
                1.0 * (count == 1),
                np.log(count + 0.3),
                np.sqrt(count / length),
                count / most,
                # What may count differently for an item of the session.
                seen * novelty,
                seen * np.log(length),
                seen * statistics[item, 0],  # popularity
                seen * statistics[item, 1],  # repeat rate
                seen * behind,
                seen * knn,
            )
            for column, value in enumerate(columns + of_session):
                out[at, column] = value
    return out


@kernel()
def _place(values: Array, count: int, value: int) -> int:
    """Among the first `count` values, or `count`."""
    place = 0
    while place < count and values[place] != value:
        place += 1
    return place


@kernel(fastmath=True)
def _similarities(offsets: Array, items: Array, recent_offsets: Array, recent: Array, vectors: Array) -> Array:
    """Cosines with the session's other recent items: the last, the one before, the most, the mean, a fading sum."""
    out = np.zeros((len(items), 5), np.float32)
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            others, fade = 0, 1.0
            for back in range(recent_offsets[row + 1] - recent_offsets[row]):
                other = recent[recent_offsets[row + 1] - 1 - back]
                if other != items[at]:
                    cosine = np.float32(0)
                    for column in range(vectors.shape[1]):
                        cosine += vectors[items[at], column] * vectors[other, column]
                    if back < 2:
                        out[at, back] = cosine
                    out[at, 2] = max(out[at, 2], cosine)
                    out[at, 3] += cosine
                    out[at, 4] += cosine * fade
                    others += 1
                fade *= FADING
            out[at, 3] /= max(others, 1)
    return out


@kernel()
def _co_occurrences(
    offsets: Array, items: Array, recent_offsets: Array, recent: Array,
    posting_offsets: Array, postings: Array, session_offsets: Array, clicks: Array,
) -> Array:  # fmt: skip
    """How a candidate stood to the session's recent items in past sessions.

    Columns 0-2, with the last item: how often directly after it, how near after it, how near before it.
    3: the share of that item's sessions that hold both. 4: the same, with newer sessions counting more.
    5: how near the item before the last. 6: the cosine of their sets of sessions, summed with older items fading.
    7: the same without fading. 8: the share of the recent items that it ever met.
    9: the most of them that it met in one session.
    """
    out = np.zeros((len(items), 10), np.float32)
    after = np.zeros(len(posting_offsets) - 1, np.int32)  # one past each candidate's row
    met_in, met_with = np.full(len(items), -1, np.int64), np.full(len(items), -1, np.int64)
    shared, shared_for = np.zeros(len(session_offsets), np.uint8), np.zeros(len(session_offsets), np.int32)
    visit = 0
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            after[items[at]] = at + 1
        count = recent_offsets[row + 1] - recent_offsets[row]
        for back in range(count):
            item, fade = recent[recent_offsets[row + 1] - 1 - back], FADING**back
            stop = posting_offsets[item + 1]
            sessions = postings[max(posting_offsets[item], stop - POSTINGS) : stop]
            share, missed = 1 / (len(sessions) + 5), (stop - posting_offsets[item]) / max(len(sessions), 1)
            for session in sessions:
                visit += 1
                shared[session] = shared[session] + 1 if shared_for[session] == row + 1 else 1
                shared_for[session] = row + 1
                first, end = session_offsets[session], session_offsets[session + 1]
                anchor = first
                while clicks[anchor] != item:
                    anchor += 1
                newness = (session / len(session_offsets)) ** 4
                for place in range(first, end):
                    at, distance = after[clicks[place]] - 1, place - anchor
                    if clicks[place] == item and place > anchor:
                        anchor = place
                    if at < offsets[row] or distance == 0:
                        continue
                    if back == 0:
                        out[at, 0] += share * (distance == 1)
                        out[at, 1 if distance > 0 else 2] += share / abs(distance)
                    elif back == 1:
                        out[at, 5] += share / abs(distance)
                    if met_in[at] != visit:
                        met_in[at] = visit
                        if back == 0:
                            out[at, 3] += share
                            out[at, 4] += share * newness
                        others = posting_offsets[items[at] + 1] - posting_offsets[items[at]]
                        cosine = np.sqrt(share * missed / (others + 5))
                        out[at, 6] += fade * cosine
                        out[at, 7] += cosine
                        out[at, 8] += (met_with[at] != back) / count
                        out[at, 9] = max(out[at, 9], shared[session])
                        met_with[at] = back
    for at in range(len(out)):
        for column in range(8):
            out[at, column] = np.sqrt(out[at, column])
    return out
