"""From events to sessions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def build_sessions(events: pa.Table, gap: int | None) -> pa.Table:
    """Group all the events of some session keys, given in any order, into one row a session.

    Events are ordered by (time, order, row) and sessions by (start, row). With a `gap` in nanoseconds the key
    is a user: a longer pause starts a new session, and the sessions are named `user#1`, `user#2` and so on.
    `first_target` is the index of the first click to predict: at least 1, and the length if there is none.
    """
    keys = events["session"].combine_chunks().dictionary_encode()
    by = pa.table({"key": keys.indices, **{name: events[name] for name in ("time", "order", "row")}})
    ordered = pc.sort_indices(by, [(name, "ascending") for name in by.column_names]).to_numpy()
    key, time, row = (by[name].to_numpy()[ordered] for name in ("key", "time", "row"))

    opens = np.ones(len(key), bool)
    opens[1:] = key[1:] != key[:-1]
    if gap is not None:
        opens[1:] |= np.diff(time).view(np.uint64) > gap  # unsigned, since centuries overflow an int64
    starts = np.flatnonzero(opens)
    bounds = np.append(starts, len(key))

    names = keys.dictionary.take(key[starts])
    if gap is not None:
        visit = np.arange(len(starts)) - np.searchsorted(key[starts], key[starts]) + 1
        names = pc.binary_join_element_wise(names, pa.array(visit).cast(pa.string()), "#")
    targets = np.append(np.flatnonzero(events["target"].to_numpy()[ordered] & ~opens), len(key))
    first_target = np.minimum(targets[np.searchsorted(targets, starts)], bounds[1:]) - starts
    offsets = pa.array(bounds, pa.int32())
    sessions = pa.table(
        {
            "session": names,
            "start": time[starts],
            "row": np.minimum.reduceat(row, starts),
            "items": pa.ListArray.from_arrays(offsets, events["item"].combine_chunks().take(ordered)),
            "times": pa.ListArray.from_arrays(offsets, time),
            "first_target": first_target.astype(np.int32),
        }
    )
    return sessions.sort_by([("start", "ascending"), ("row", "ascending")])
