"""From events to sessions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank_models.offsets import Array


def build_sessions(events: pa.Table, gap: int | None, distinct: bool = False, typed: bool = False) -> pa.Table:
    """Group all the events of some session keys, given in any order, into one row a session.

    Events are ordered by (time, order, row) and sessions by (start, row). With a `gap` in nanoseconds the key
    is a user: a longer pause starts a new session, and the sessions are named `user#1`, `user#2` and so on.
    `first_target` is the index of the first click to predict: at least 1, and the length if there is none.
    `user` is the first that a session's events name. With `distinct`, only the first of equal events is kept.
    With `typed` there are `events`, in lower case.
    """
    keys = events["session"].combine_chunks().dictionary_encode()
    key, time, order, row = keys.indices.to_numpy(), *(events[name].to_numpy() for name in ("time", "order", "row"))
    by = pa.table({"key": key, "time": time, "order": order, "row": row})
    ordered = pc.sort_indices(by, [(name, "ascending") for name in by.column_names]).to_numpy()
    if distinct:
        ordered = _without_copies(events, ordered, [key[ordered], time[ordered], order[ordered]])
    key, time, row = key[ordered], time[ordered], row[ordered]

    opens = np.ones(len(key), bool)
    opens[1:] = key[1:] != key[:-1]
    if gap is not None:
        opens[1:] |= np.diff(time).view(np.uint64) > gap  # unsigned, since centuries overflow an int64
    starts = np.flatnonzero(opens)
    bounds = np.append(starts, len(key))

    def first(marked: Array) -> Array:
        """The place of each session's first marked event, or its end."""
        places = np.append(np.flatnonzero(marked), len(key))
        return np.asarray(np.minimum(places[np.searchsorted(places, starts)], bounds[1:]))

    names = keys.dictionary.take(key[starts])
    if gap is not None:
        visit = np.arange(len(starts)) - np.searchsorted(key[starts], key[starts]) + 1
        names = pc.binary_join_element_wise(names, pa.array(visit).cast(pa.string()), "#")
    with_user = first(pc.not_equal(events["user"], "").to_numpy()[ordered])
    offsets = pa.array(bounds, pa.int32())
    sessions = pa.table(
        {
            "session": names,
            "user": events["user"].take(ordered[np.minimum(with_user, bounds[1:] - 1)]),
            "start": time[starts],
            "row": np.minimum.reduceat(row, starts),
            "items": pa.ListArray.from_arrays(offsets, events["item"].combine_chunks().take(ordered)),
            "times": pa.ListArray.from_arrays(offsets, time),
            "first_target": (first(events["target"].to_numpy()[ordered] & ~opens) - starts).astype(np.int32),
        }
    )
    if typed:
        types = pc.utf8_lower(events["event"].combine_chunks()).take(ordered)
        sessions = sessions.append_column("events", pa.ListArray.from_arrays(offsets, types))
    return sessions.sort_by([("start", "ascending"), ("row", "ascending")])


def _without_copies(events: pa.Table, ordered: Array, moments: list[Array]) -> Array:
    """Only events that share their session, time and counter with a neighbour can be copies."""
    same = np.zeros(len(ordered) + 1, bool)
    same[1:-1] = np.logical_and.reduce([values[1:] == values[:-1] for values in moments])
    tied = np.flatnonzero(same[1:] | same[:-1])
    alike = (
        events.select(["item", "event"]).take(ordered[tied]).append_column("moment", pa.array(np.cumsum(~same[tied])))
    )
    return np.delete(ordered, tied[alike.to_pandas().duplicated().to_numpy(bool)])
