"""A simulated shop, for the demo, tests and benchmarks."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sessionrank_models.arrays import offsets_of, ranges

SHELF = 20
"""Items in a category."""
_START = np.datetime64("2024-01-01T00:00:00")
_PERIOD_SECONDS = 60 * 24 * 3600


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


def write_shop_log(path: Path, sessions: int, items: int, seed: int = 0) -> None:
    pyarrow.csv.write_csv(shop_log(sessions, items, seed), path, pyarrow.csv.WriteOptions(quoting_style="none"))
