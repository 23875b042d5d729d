"""From prepared sessions to examples, with whatever a model reads besides item ids."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.tables.nesting import lengths
from sessionrank.data.vocabulary import Vocabulary
from sessionrank_models.arrays import Array, Ragged, offsets_of, ranges
from sessionrank_models.recommend.marks import NO_TIME, Signals
from sessionrank_models.recommend.prefixes import Examples

PLAIN_EVERY = 20
"""Of so many sessions that are learnt from, one loses its times, one its event types, and two both."""


def examples_in(sessions: pa.Table, vocabulary: Vocabulary, signals: Signals, learning: bool = False) -> Examples:
    """A model that is `learning` sees some sessions as plain ids, since a request may have no more."""
    has_earlier = signals.use_history and "earlier_items" in sessions.column_names
    own = lengths(sessions["items"])
    before = lengths(sessions["earlier_items"]) if has_earlier else np.zeros_like(own)
    offsets = offsets_of(before + own)
    places = {"earlier_": ranges(offsets[:-1], before), "": ranges(offsets[:-1] + before, own)}

    def flat(name: str, known: pa.Array | None, missing: int) -> Array:
        """A value for each click, or its number among the `known`."""
        values = np.full(offsets[-1], missing, np.int64 if known is None else np.int32)
        for prefix, at in places.items():
            if len(at) and prefix + name in sessions.column_names:
                given = pc.list_flatten(sessions[prefix + name])
                values[at] = (given if known is None else pc.index_in(given, known).fill_null(-1)).to_numpy()
        return values

    events, marks = flat("events", pa.array(signals.events, pa.string()), -1) + 1, None
    if signals.marked:
        earlier, times = np.ones(offsets[-1], bool), flat("times", None, NO_TIME)
        earlier[places[""]] = False
        turn = (np.arange(len(own)) % PLAIN_EVERY).repeat(before + own) if learning else PLAIN_EVERY
        milliseconds = np.where((times == NO_TIME) | (turn < 3), NO_TIME, times // 10**6)
        marks = signals.marks(offsets, events * ((turn < 1) | (turn > 3)), milliseconds, earlier)
    clicks = Ragged(offsets, flat("items", vocabulary.ids, -1))
    examples = Examples.of(clicks, sessions["first_target"].to_numpy() + before, marks, events)
    return replace(examples, position=examples.position - before[examples.session])
