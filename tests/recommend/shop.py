"""A simulated shop with a catalogue, event types and returning users."""

import numpy as np
import pandas as pd

from sessionrank.data.simulation import SHELF, shop_items, shop_log, with_event_types
from support import SMALL

ITEMS, LATER = 200, pd.Timestamp("2024-02-24")
SETTINGS = ["data.history=user", "data.event_weights={AddToCart: 3, transaction: 6}", *SMALL]


def catalogue():
    """It lacks the first item, and each of its last ten is new."""
    return shop_items(ITEMS).to_pandas()[1:]


def events():
    """Each user keeps to one category. A tenth of the items are in no session before `LATER`."""
    log = with_event_types(shop_log(1500, ITEMS)).to_pandas()
    sessions, numbers = log.groupby("session_id"), log["item_id"].str[4:].astype(int)
    shelves = numbers.groupby(log["session_id"]).transform("first") // SHELF
    log["user_id"] = "u" + (shelves * 100 + log["session_id"] % 30).astype(str)
    return log[(sessions["timestamp"].transform("min") >= LATER) | ~np.isin(numbers % SHELF, [3, 4])]


def requests_of(log):
    """A request for each click from `LATER` on that follows another, with that click."""
    for _, session in log.groupby("session_id"):
        user, start = session["user_id"].iloc[0], session["timestamp"].iloc[0]
        if start >= LATER:
            earlier, own = _clicks(log[(log["user_id"] == user) & (log["timestamp"] < start)]), _clicks(session)
            yield from (({"items": own[:end], "earlier": earlier}, own[end]) for end in range(1, len(own)))


def _clicks(rows):
    columns = rows["item_id"], rows["event_type"], rows["timestamp"]
    return [{"id": item, "event": event, "time": f"{time:%FT%TZ}"} for item, event, time in zip(*columns, strict=True)]
