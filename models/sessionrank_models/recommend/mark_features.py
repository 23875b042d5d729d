"""Re-ranker features from a prefix's event types, times and earlier sessions."""

import numpy as np

from sessionrank_models.arrays import Array, Ragged, kernel
from sessionrank_models.recommend.features import Columns, named
from sessionrank_models.recommend.marks import EARLIER, EVENT, PAUSE, Signals

COMPARED_EVENTS = 6
"""The most common types get features of their own. The network reads all of them."""
_OF_HISTORY = (
    *("in this session", "clicks in this session", "in earlier sessions", "clicks in earlier sessions"),
    *("only in earlier sessions", "earlier, if the user returns", "length of this session"),
)
_OF_TIMES = ("seconds since its click", "seconds spent on it", "last pause", "last pause, if it was last")
_OF_EVENT = ("had it", "had it last", "had it earlier", "just had it", "was just before")


def mark_features(items: Ragged, clicks: Ragged, marks: Array, signals: Signals) -> Columns:
    events = signals.events[:COMPARED_EVENTS] if signals.use_events else ()
    matrix = _mark_features(items.offsets, clicks.offsets, marks, items.find(clicks), len(events))
    names = [*_OF_HISTORY, *_OF_TIMES, *(f"{event}: {what}" for event in events for what in _OF_EVENT)]
    unused = (*(() if signals.use_history else _OF_HISTORY), *(() if signals.use_times else _OF_TIMES))
    return {name: column for name, column in named(names, matrix).items() if name not in unused}


@kernel()
def _mark_features(offsets: Array, click_offsets: Array, marks: Array, candidates: Array, events: int) -> Array:
    """`candidates` is each click's row of the result, or -1. A time that the request lacks is NaN."""
    out = np.zeros((offsets[-1], 11 + 5 * events), np.float32)
    for row in range(len(offsets) - 1):
        last, seconds, pause, length = click_offsets[row + 1] - 1, 0.0, 0.0, 0
        for at in range(last, click_offsets[row] - 1, -1):
            candidate, earlier, event = candidates[at], marks[at, EARLIER], marks[at, EVENT] - 1
            length += 1 - earlier
            if candidate >= 0:
                is_latest = out[candidate, 0] + out[candidate, 2] == 0
                out[candidate, 2 * earlier] = 1
                out[candidate, 2 * earlier + 1] += 1
                if is_latest:
                    out[candidate, 7], out[candidate, 8] = np.log1p(seconds), np.log1p(min(pause, 1800.0))
                if 0 <= event < events:
                    out[candidate, 11 + 5 * event + 2 * earlier] = 1
                    out[candidate, 11 + 5 * event + 1] += is_latest
                    out[candidate, 11 + 5 * event + 3] += at == last
            pause = marks[at, PAUSE] - 1.0 if marks[at, PAUSE] else np.nan
            seconds += pause
        own = out[offsets[row] : offsets[row + 1]]
        returns = ((own[:, 0] * own[:, 2]).sum() + 0.3) / (own[:, 0].sum() + 1)
        pause = np.log(marks[last, PAUSE]) if marks[last, PAUSE] else np.nan
        for candidate in range(len(own)):
            own[candidate, 4] = own[candidate, 2] * (1 - own[candidate, 0])
            own[candidate, 5], own[candidate, 6], own[candidate, 9] = own[candidate, 4] * returns, length, pause
            if 0 < marks[last, EVENT] <= events:
                own[candidate, 11 + 5 * marks[last, EVENT] - 1] = 1
        if candidates[last] >= 0:
            out[candidates[last], 10] = pause
    return out
