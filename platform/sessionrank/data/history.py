"""A user's clicks before each session."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.tables.nesting import lengths
from sessionrank_models.offsets import offsets_of, ranges

MAX_EARLIER = 200
LISTS = ("items", "times", "events")


def with_earlier(sessions: pa.Table) -> pa.Table:
    """Adds `earlier_items` and so on: the user's latest clicks from before each session's first.

    `sessions` has all sessions of some users. Clicks of equal time go by their session's `log`, start and row.
    """
    sessions = sessions.sort_by([(name, "ascending") for name in ("visitor", "log", "start", "row")])
    counts, visitors = lengths(sessions["items"]), sessions["visitor"].to_numpy()
    flat = {name: pc.list_flatten(sessions[name]).combine_chunks() for name in LISTS if name in sessions.column_names}
    users = visitors.repeat(counts)
    order, places = np.lexsort((flat["times"].to_numpy(), users)), np.empty(len(users), np.int64)
    places[order] = np.arange(len(order))
    ends = places[offsets_of(counts)[:-1]]
    sizes = (ends - np.searchsorted(users, visitors)).clip(0, MAX_EARLIER) * sessions["has_user"].to_numpy()
    earlier, offsets = order[ranges(ends - sizes, sizes)], offsets_of(sizes)
    for name, values in flat.items():
        sessions = sessions.append_column(f"earlier_{name}", pa.ListArray.from_arrays(offsets, values.take(earlier)))
    return sessions
