"""The dirt that shows only in whole sessions or in the whole log, and the count of all that is left out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.logs import Log, LogFile, read_events
from sessionrank.data.logs.columns import USUAL_NAMES, named
from sessionrank.data.logs.events import STRAY_TIME
from sessionrank.data.logs.plan import no_events
from sessionrank.data.sessions import build_sessions
from sessionrank.data.tables.messages import show, show_all
from sessionrank.data.tables.nesting import lengths
from sessionrank.errors import SessionRankError
from sessionrank_models.offsets import Array, offsets_of

DUPLICATE, CRAWLER = "duplicate", "crawler"
SECOND, DAY = 10**9, 86_400 * 10**9
MAX_CLICKS, MAX_HISTORY_CLICKS = 1000, 10_000
RUSHED_CLICKS = 100
_FIXES = {
    DUPLICATE: "data.drop_duplicates=false",
    CRAWLER: "data.columns.user to cut long sessions at pauses, or data.drop_crawlers=false",
    STRAY_TIME: "data.drop_stray_times=false",
    "no item": "data.events to the types that have an item, or data.columns.item",
    "no session": "data.columns.session",
    "no user": "data.columns.user",
    "no time": "data.columns.time",
}
"""The reasons that are faults, each with what to set if it takes most of a log."""


@dataclass
class Tally:
    """Counts over some of a log."""

    events: int = 0
    """Those that are kept."""
    skipped: Counter[str] = field(default_factory=Counter)
    types: Counter[str] = field(default_factory=Counter)
    days: Counter[int] = field(default_factory=Counter)
    """The events of each day since 1970."""

    def read(self, file: LogFile) -> Iterator[pa.Table]:
        for events in read_events(file, self.skipped, self.types):
            days, counts = pc.value_counts(events["time"].to_numpy() // DAY).flatten()
            self.days.update(dict(zip(days.to_pylist(), counts.to_pylist(), strict=True)))
            self.events += len(events)
            yield events

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def leave_out(self, counts: Counter[str]) -> None:
        self.events -= counts.total()
        self.skipped += counts

    def check_events(self, log: Log, every_type: bool) -> None:
        """A type that the job names and the log lacks is most likely misspelt. A held-out log may lack some."""
        wanted, seen = log.files[0].options.events or [], {name.lower() for name in self.types}
        absent = [name for name in wanted if name.strip().lower() not in seen]
        if absent and (every_type or len(absent) == len(wanted)):
            known = show_all(name for name, _ in self.types.most_common())
            raise SessionRankError(f"data.events names {show(absent[0])}, but {log.path} has only {known}")
        if not self.events:
            raise no_events(log.path, self.skipped)

    def check_loss(self, log: Log) -> None:
        faults = Counter({reason: self.skipped[reason] for reason in _FIXES})
        if faults.total() > log.files[0].options.max_left_out * (rows := faults.total() + self.events):
            ((reason, count),) = faults.most_common(1)
            raise SessionRankError(
                f"{log.path}: {faults.total():,} of {rows:,} rows would be left out ({reason}: {count:,}); "
                f"set {_FIXES[reason]}, or data.max_left_out=1 to go on without them"
            )


@dataclass(frozen=True)
class Cleaner:
    """Builds a log's sessions without its dirt. No rule looks at another session, so buckets change nothing."""

    gap: int | None
    distinct: bool
    days: tuple[int, int] | None
    """The first and the last day of the log proper."""
    max_clicks: int | None
    paced: bool
    typed: bool

    @classmethod
    def of(cls, log: Log, tally: Tally, typed: bool = False) -> "Cleaner":
        options, dated = log.files[0].options, log.clock is not None and log.clock.dated
        session = log.files[0].roles.session
        histories = log.format == "pickle" or (len(session) == 1 and named(session, USUAL_NAMES["user"]))
        auto = MAX_HISTORY_CLICKS if histories else MAX_CLICKS
        max_clicks = auto if options.max_session_clicks == "auto" else options.max_session_clicks
        return cls(
            log.gap,
            options.drop_duplicates and log.tells_copies,
            period(tally.days) if options.drop_stray_times and dated else None,
            max_clicks if options.drop_crawlers else None,
            options.drop_crawlers and dated,
            typed,
        )

    def sessions(self, events: pa.Table) -> tuple[pa.Table, Counter[str]]:
        """The sessions of `build_sessions`, and the events that each rule left out."""
        counts = [len(events)]
        if self.days is not None:
            days = events["time"].to_numpy() // DAY
            if not (within := (self.days[0] <= days) & (days <= self.days[1])).all():
                events = events.filter(within)
        sessions = build_sessions(events, self.gap, self.distinct, self.typed)
        clicks, crawlers = lengths(sessions["items"]), self._crawlers(sessions)
        counts += [len(events), int(clicks.sum()), int(clicks[~crawlers].sum())]
        left_out = dict(zip((STRAY_TIME, DUPLICATE, CRAWLER), (-np.diff(counts)).tolist(), strict=True))
        return sessions.filter(~crawlers) if crawlers.any() else sessions, +Counter(left_out)

    def _crawlers(self, sessions: pa.Table) -> Array:
        clicks = lengths(sessions["items"])
        found: Array = clicks > (self.max_clicks or np.inf)
        if self.paced and len(long := np.flatnonzero(clicks >= RUSHED_CLICKS)):
            times, bounds = pc.list_flatten(sessions["times"].take(long)).to_numpy(), offsets_of(clicks[long])
            # The items of one basket or one page share a time, and count as one step.
            steps_before = offsets_of(np.diff(times) != 0)
            steps = steps_before[bounds[1:] - 1] - steps_before[bounds[:-1]]
            seconds = times[bounds[1:] - 1] / SECOND - times[bounds[:-1]] / SECOND
            found[long] |= (steps + 1 >= RUSHED_CLICKS) & (seconds < steps - 0.5)
        return found


def period(events: Counter[int]) -> tuple[int, int]:
    """The first and last day of a log, given the events of each day, without those beyond a long silence.

    That is a silence of ten years, or, with at most 1% of the events beyond it, of 30 days and of four times as long
    as the middle half of the log took.
    """
    days, counts = np.array(sorted(events.items())).T
    before = np.cumsum(counts) / counts.sum()
    early, middle, late = np.searchsorted(before, [0.25, 0.5, 0.75])
    silence, beyond = np.diff(days), np.minimum(before, 1 - before)[:-1]
    breaks = np.flatnonzero((silence > 3652) | ((silence > max(30, 4 * (days[late] - days[early]))) & (beyond <= 0.01)))
    first, last = breaks[breaks < middle].max(initial=-1) + 1, breaks[breaks >= middle].min(initial=len(days) - 1)
    return int(days[first]), int(days[last])
