"""What a model may know of each period: its vocabulary, its index of sessions and the signals of its clicks."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

from sessionrank import storage
from sessionrank.config.recommend import ClickData
from sessionrank.data.items.encoding import ENCODING, EncodedItems
from sessionrank.data.overlap import repeats_index
from sessionrank.data.prepared import (
    INDEX,
    Period,
    PreparedClicks,
    read_index,
    read_signals,
    read_vocabulary,
    write_catalogue,
)
from sessionrank.data.vocabulary import Vocabulary
from sessionrank.errors import SessionRankError
from sessionrank_models.arrays import Ragged
from sessionrank_models.recommend.marks import MAX_EVENT_TYPES, Signals
from sessionrank_models.recommend.prefixes import MAX_CLICKS

STEPS_WITHOUT_REPEAT = 1000
"""So many clicks must pass without a return to an item, before the log is taken to have none."""
_BEFORE_THE_TEST: tuple[Period, ...] = ("train", "refresh")


def write_catalogues(
    prepared: PreparedClicks, data: ClickData, items: EncodedItems | None, earlier: Path | None
) -> None:
    """Those that no test data goes into."""
    vocabulary, signals = read_vocabulary(earlier) if earlier else Vocabulary.empty(), None
    for period in _BEFORE_THE_TEST:
        vocabulary, sessions = _known(prepared, period, data, vocabulary, items.ids if items else None, earlier)
        signals = signals or _signals(prepared, data, sessions, read_signals(earlier) if earlier else Signals())
        write_catalogue(prepared.path / period, vocabulary, sessions, signals)
        if items:
            items.write(prepared.path / period, vocabulary.ids)


def write_whole_catalogue(prepared: PreparedClicks, data: ClickData, earlier: Path | None) -> None:
    if ((path := prepared.path / "whole") / INDEX).exists():
        return
    known = read_vocabulary(before := prepared.path / "refresh")
    vocabulary, sessions = _known(prepared, "whole", data, known, None, earlier)
    with storage.publishing(path, keep_existing=True, last=INDEX) as draft:
        write_catalogue(draft, vocabulary, sessions, read_signals(before))
        if (before / ENCODING).exists():
            EncodedItems.read(before, known.ids).write(draft, vocabulary.ids)


def holds_indexed(prepared: PreparedClicks, model: Path) -> bool:
    """Whether the log has sessions of the model's index."""
    index = read_index(model, len(vocabulary := read_vocabulary(model))).sessions
    return any(repeats_index(prepared.sessions(shard), vocabulary, index) for shard in prepared.learnt("refresh"))


def _known(
    prepared: PreparedClicks, period: Period, data: ClickData, before: Vocabulary, listed: pa.Array | None,
    earlier: Path | None,
) -> tuple[Vocabulary, Ragged]:  # fmt: skip
    """A log that continues an earlier model adds to that model's counts and sessions."""
    continued = earlier if prepared.summary.get("continues") else None
    seen = (read_vocabulary(continued) if continued else Vocabulary.empty()).plus(prepared.items(period))
    if len(vocabulary := before.grown(seen, data.min_item_count, listed)) < 2:
        raise SessionRankError(
            f"{data.path}: fewer than two items are left to train on (data.min_item_count={data.min_item_count})"
        )
    sessions = _latest_sessions(prepared, period, vocabulary, data.index_sessions)
    if continued:
        older = read_index(continued, len(vocabulary)).sessions
        first = max(len(older) + len(sessions) - data.index_sessions, 0)
        sessions = Ragged.concat([older.take(np.arange(first, len(older))), sessions])
    return vocabulary, sessions


def _signals(prepared: PreparedClicks, data: ClickData, sessions: Ragged, earlier: Signals) -> Signals:
    """Types that have a weight come first, and then the most common."""
    counts = sum((Counter(shard.events) for shard in prepared.shards("train")), Counter[str]())
    common = sorted(counts, key=lambda name: (name not in data.event_weights, -counts[name], name))
    events = tuple(dict.fromkeys([*earlier.events, *common, *data.event_weights]))[:MAX_EVENT_TYPES]
    use_events, use_history = data.use_events and len(events) > 1, data.history == "user"
    use_times = prepared.summary["timed"] and (data.use_times is True or use_events or use_history)
    samples = sessions.take(np.arange(min(len(sessions), 1000))), sessions  # the first is quick, and mostly enough
    repeats = len(sessions.values) - len(sessions) < STEPS_WITHOUT_REPEAT or any(
        len(some.distinct().values) < len(some.values) for some in samples
    )
    return Signals(events=events, use_events=use_events, use_times=use_times, use_history=use_history, repeats=repeats)


def _latest_sessions(prepared: PreparedClicks, period: Period, vocabulary: Vocabulary, count: int) -> Ragged:
    latest: list[pa.Table] = []
    for shard in reversed(prepared.learnt(period)):
        if count > 0:
            latest.insert(0, prepared.sessions(shard).select(["items"]).slice(max(shard.sessions - count, 0)))
            count -= shard.sessions
    sessions = vocabulary.encode(pa.concat_tables(latest)["items"])
    return sessions.keep(sessions.values >= 0).take(np.arange(len(sessions)), MAX_CLICKS)
