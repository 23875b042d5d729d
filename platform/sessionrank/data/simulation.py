"""A simulated shop, for the demo, tests and benchmarks."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sessionrank_models.arrays import Array, offsets_of, ranges

SHELF = 20
"""Items in a category."""
_START = np.datetime64("2024-01-01T00:00:00")
_PERIOD_SECONDS = 60 * 24 * 3600
_EVENTS = ("view", "addtocart", "transaction")
_BRANDS = "Acme Bolt Cedar Dune Ember Fjord Grove Harbour Iris Juniper"
_COLOURS = "black white red blue green grey yellow brown orange purple"
_GOODS = "kettle lamp jacket backpack sandals blanket mug desk scarf headphones tent pan watch rug umbrella"


def shop_log(sessions: int, items: int, seed: int = 0) -> pa.Table:
    """A shopper goes on to an item's follow-up, browses its category, returns to an earlier item or wanders off."""
    random = np.random.default_rng(seed)
    lengths = 1 + random.geometric(0.25, sessions)
    first = offsets_of(lengths)[:-1]
    appeal = 1 / (10 + random.permutation(items)) ** 0.7
    clicks = random.choice(items, lengths.sum(), p=appeal / appeal.sum())
    follow_ups = np.minimum(
        np.arange(items)[:, None] // SHELF * SHELF + random.integers(SHELF, size=(items, 2)), items - 1
    )
    for step in range(1, lengths.max()):
        at = first[lengths > step] + step
        last, count = clicks[at - 1], len(at)
        moves = [
            follow_ups[last, random.integers(2, size=count)],
            np.minimum(last // SHELF * SHELF + random.integers(SHELF, size=count), items - 1),
            clicks[at - 1 - random.integers(step, size=count)],
            clicks[at],
        ]
        clicks[at] = np.choose(random.choice(4, count, p=[0.35, 0.35, 0.15, 0.15]), moves)
    starts = np.sort(random.integers(_PERIOD_SECONDS, size=sessions))
    seconds = np.repeat(starts, lengths) + 40 * ranges(np.zeros_like(lengths), lengths)
    log = {
        "session_id": np.repeat(np.arange(sessions), lengths),
        "item_id": pc.binary_join_element_wise("sku-", pa.array(clicks).cast(pa.string()), ""),
        "timestamp": _START + seconds.astype("timedelta64[s]"),
    }
    return pa.table(log).sort_by("timestamp")


def with_event_types(log: pa.Table, seed: int = 0) -> pa.Table:
    """A return to an item is often to put it in the cart, and a second return to buy it."""
    earlier = log.select(["session_id", "item_id"]).to_pandas().groupby(["session_id", "item_id"]).cumcount()
    acts = np.random.default_rng([seed, 1]).random(len(log)) < 0.6
    return log.append_column("event_type", pa.array(_EVENTS).take(earlier.to_numpy().clip(max=2) * acts))


def shop_items(items: int, seed: int = 0) -> pa.Table:
    """The shop's catalogue. Its last twentieth is new, and in no session."""
    random, count = np.random.default_rng([seed, 2]), items + items // 20
    shelves = np.concatenate([np.arange(items), random.integers(items, size=count - items)]) // SHELF

    def words(choices: str, numbers: Array) -> pa.Array:
        return pa.array(choices.split()).take(numbers % len(choices.split()))

    def joined(*parts: Any, by: str = " ") -> pa.Array:
        texts = (part if isinstance(part, str) else pa.array(part).cast(pa.string()) for part in parts)
        return pc.binary_join_element_wise(*texts, by)

    brands, goods = words(_BRANDS, random.integers(100, size=count)), words(_GOODS, shelves)
    columns = {
        "item_id": joined("sku", np.arange(count), by="-"),
        "title": joined(
            brands, words(_COLOURS, random.integers(100, size=count)), goods, random.integers(999, size=count)
        ),
        "category": joined(goods, shelves, by="-"),
        "brand": brands,
        "price": (random.lognormal(3, 0.7, shelves.max() + 1)[shelves] * random.lognormal(0, 0.3, count)).round(2),
        "in_stock": random.random(count) < 0.9,
    }
    return pa.table(columns)


def write_csv(table: pa.Table, path: Path) -> None:
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
