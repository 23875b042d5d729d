"""Where a job's logs are cut into training, validation and test parts. A run and `inspect` share it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.config.recommend import ClickData
from sessionrank.data.history import LISTS
from sessionrank.data.logs import Log, plan_log
from sessionrank.data.logs.columns import USUAL_NAMES, named
from sessionrank.data.tables.nesting import lengths
from sessionrank.errors import SessionRankError
from sessionrank_models.offsets import Array, offsets_of

MIN_SESSIONS_TO_SPLIT = 10
ALWAYS_ALLOWED = 30
"""So many held-out examples may come from one visitor, however small the part."""
NO_EXAMPLE, OVER_SHARE, LATE = "session with no click to predict", "over one visitor's share", "later than the split"
LEARNT = "from before the end of train.init_from"
_KEY = np.dtype([("start", np.int64), ("row", np.int64)])


@dataclass(frozen=True)
class Outline:
    """The sessions of a log that hold an example, in time order: all of them, or an even sample."""

    keys: Array
    """(start, row)."""
    examples: Array
    """In a sample, each session counts for those that it stands for."""
    visitors: Array
    every: int

    @classmethod
    def of(cls, lines: pa.Table, every: int = 1) -> "Outline":
        lines = lines.sort_by([("start", "ascending"), ("row", "ascending")])
        return cls(keys_of(lines), lines["examples"].to_numpy() * np.int64(every), lines["visitor"].to_numpy(), every)

    def __len__(self) -> int:
        return len(self.keys)


@dataclass(frozen=True)
class Part:
    """The sessions from `first` up to `stop` of the outline, less their events after `until`."""

    name: str
    first: int
    stop: int
    until: int | None = None
    limits: Mapping[int, tuple[int, int, int]] = field(default_factory=dict)
    """For each visitor with too many examples: the start and row of the session at the limit, and its examples."""
    held_back: int = 0
    """In a leave-one-out split, how many of each session's last clicks belong to later parts."""
    every: int = 0
    """In such a split, the last click of every so-manieth session is a target. With 0, all clicks are."""

    def of(self, sessions: pa.Table) -> tuple[pa.Table, Counter[str]]:
        """These sessions, which `with_examples` gave, as the part has them, and the clicks that this costs."""
        times = pc.list_flatten(sessions["times"]).to_numpy()
        on_time = np.ones(len(times), bool) if self.until is None else times <= self.until
        bounds, late = offsets_of(lengths(sessions["times"])), int((~on_time).sum())
        for back in range(1, self.held_back + 1):
            on_time[(bounds[1:] - back)[np.diff(bounds) > back]] = False
        clicks = np.diff(offsets := offsets_of(on_time)[bounds])
        given = sessions["first_target"].to_numpy()
        first, visitors, keys = given.copy(), sessions["visitor"].to_numpy(), keys_of(sessions)
        for visitor, (start, row, allowed) in self.limits.items():
            earlier = (keys["start"] < start) | ((keys["start"] == start) & (keys["row"] < row))
            last = np.where(earlier, 0, np.where(keys["row"] == row, allowed, clicks))
            first = np.where(visitors == visitor, np.maximum(first, clicks - last), first)
        left_out = +Counter({LATE: late, OVER_SHARE: int((first - given).sum())})
        if self.every:
            first = np.maximum(first, clicks - (np.arange(len(first)) % self.every == 0))
        columns = {"start": sessions["start"], "first_target": first.astype(np.int32)}
        for name in sessions.column_names:
            if name in LISTS:
                values = pc.list_flatten(sessions[name]).combine_chunks()
                columns[name] = pa.ListArray.from_arrays(offsets, values if on_time.all() else values.filter(on_time))
            elif name.startswith("earlier_"):
                columns[name] = sessions[name]
        return pa.table(columns), left_out


def examples_of(sessions: pa.Table) -> Array:
    counts: Array = lengths(sessions["items"]) - sessions["first_target"].to_numpy()
    return counts.clip(0)


def keys_of(sessions: pa.Table) -> Array:
    keys = np.empty(len(sessions), _KEY)
    keys["start"], keys["row"] = sessions["start"].to_numpy(), sessions["row"].to_numpy()
    return keys


def with_visitors(sessions: pa.Table) -> pa.Table:
    """With their number of `examples`, and a `visitor`, which is a user or else one session."""
    users = sessions["user"].combine_chunks().dictionary_encode()
    hashes = pd.util.hash_array(users.dictionary.to_numpy(zero_copy_only=False), categorize=False).view(np.int64)
    has_user = pc.not_equal(sessions["user"], "")
    visitors = np.where(has_user, hashes[users.indices.to_numpy()], sessions["row"])
    columns = dict(zip(sessions.column_names, sessions.columns, strict=True))
    columns |= {"visitor": visitors, "has_user": has_user, "examples": examples_of(sessions)}
    return pa.table(columns).drop_columns(["session", "user"])


def with_examples(sessions: pa.Table) -> tuple[pa.Table, int]:
    """Those of `with_visitors` that hold an example, and the clicks of the others."""
    examples = sessions["examples"].to_numpy()
    return sessions.filter(examples > 0), int(lengths(sessions["items"])[examples == 0].sum())


def no_examples(path: str) -> SessionRankError:
    return SessionRankError(f"{path} has no session of two or more clicks; `sessionrank inspect` shows how it is read")


def plan_logs(data: ClickData) -> dict[str, Log]:
    paths = {"train": data.path, "validation": data.validation_path, "test": data.test_path}
    logs = {name: plan_log(path, data) for name, path in paths.items() if path}
    if data.history == "user" and not (roles := logs["train"].files[0].roles).user:
        fix = "each session is a user's whole history already" if named(roles.session, USUAL_NAMES["user"]) else ""
        raise SessionRankError(f"data.history=user needs a user column; {fix or 'set data.columns.user'}")
    return logs


def whole_part(name: str, outline: Outline, data: ClickData, until: int | None = None) -> Part:
    """A log that is held out as it is."""
    share, total = _fair_total(outline, data.max_visitor_share)
    return Part(name, 0, len(outline), until, _limits(outline, 0, _allowed(outline, len(outline), share * total)))


def plan_later_parts(data: ClickData, outlines: Mapping[str, Outline], since: int) -> dict[str, list[Part]] | None:
    """The parts of the sessions that begin after `since`, if there are any. The others form the part `LEARNT`."""
    main = outlines["train"]
    if (old := int(np.searchsorted(main.keys["start"], since, side="right"))) == len(main):
        return None
    later = Outline(main.keys[old:], main.examples[old:], main.visitors[old:], main.every)
    parts = plan_parts(data, {**outlines, "train": later}, has_clock=True)
    moved = [replace(part, first=part.first + old, stop=part.stop + old) for part in parts["train"]]
    return parts | {"train": [Part(LEARNT, 0, old), *moved] if old else moved}


def plan_parts(data: ClickData, outlines: Mapping[str, Outline], has_clock: bool) -> dict[str, list[Part]]:
    """The parts of each log, oldest first. `outlines` has `train`, and `validation` or `test` if the job gives them."""
    main = outlines["train"]
    if data.split == "leave-one-out":
        return {"train": _leaving_one_out(data, main)}
    share, total = _fair_total(main, data.max_visitor_share)
    wanted = {
        "test": total * data.test_fraction,
        "validation": min(total * data.validation_fraction, data.validation_limit),
    }
    parts: dict[str, list[Part]] = {name: [] for name in outlines}
    stop, until = len(main), None
    for name, examples in wanted.items():  # from the latest part back, each ending where the next begins
        if name in outlines:
            source, part = name, whole_part(name, outlines[name], data, until)
        elif examples:
            allowed = _allowed(main, stop, share * examples if share < 1 else np.inf)
            before = offsets_of(allowed)
            first = max(int(np.searchsorted(before, before[-1] - np.ceil(examples), side="right")) - 1, 0)
            source, part, stop = "train", Part(name, first, stop, until, _limits(main, first, allowed)), first
            if len(main) < MIN_SESSIONS_TO_SPLIT or not stop:
                raise SessionRankError(
                    f"{data.path} has too few sessions to split: {len(main)} of two or more clicks, "
                    f"and at least {max(MIN_SESSIONS_TO_SPLIT, len(main) + 1)} are needed"
                )
        else:
            continue
        parts[source].insert(0, part)
        if has_clock:
            start = int(outlines[source].keys["start"][part.first])
            until = start if until is None else min(start, until)
    parts["train"].insert(0, Part("train", 0, stop, until))
    return parts


def _leaving_one_out(data: ClickData, outline: Outline) -> list[Part]:
    """Every part has every session, up to its own target."""
    tests, validates = bool(data.test_fraction), bool(data.validation_fraction)
    every = -(-len(outline) * outline.every // data.validation_limit)
    return [
        Part("train", 0, len(outline), held_back=tests + validates),
        *[Part("validation", 0, len(outline), held_back=tests, every=every)] * validates,
        *[Part("test", 0, len(outline), every=1)] * tests,
    ]


def check_training_part(data: ClickData, examples: int, late: int) -> None:
    if late > examples:
        cause = (
            "a given validation or test set must follow the training data in time"
            if data.validation_path or data.test_path
            else "if sessions last for days, name their column as data.columns.user to cut them at pauses"
        )
        raise SessionRankError(
            f"{data.path}: {late:,} training events are later than the first held-out session, "
            f"which leaves {examples:,} examples; {cause}"
        )


def _fair_total(outline: Outline, share: float) -> tuple[float, int]:
    """The share that one visitor may have, which few visitors raise, and the log's examples under that limit."""
    totals = np.bincount(pd.factorize(outline.visitors)[0], outline.examples)
    share, total = max(share, 2 / len(totals)), totals.sum()
    while (lower := totals.clip(None, max(int(share * total), ALWAYS_ALLOWED)).sum()) < total:
        total = lower
    return share, int(total)


def _allowed(outline: Outline, stop: int, most: float) -> Array:
    """The examples that each session before `stop` gives, if each visitor gives only the `most` latest."""
    examples = outline.examples[:stop][::-1]
    later = pd.Series(examples).groupby(outline.visitors[:stop][::-1], sort=False).cumsum().to_numpy() - examples
    return np.asarray((max(np.floor(most), ALWAYS_ALLOWED) - later).clip(0, examples)[::-1], np.int64)


def _limits(outline: Outline, first: int, allowed: Array) -> dict[int, tuple[int, int, int]]:
    cut = first + np.flatnonzero(allowed[first:] < outline.examples[first : len(allowed)])
    keys = outline.keys
    return {int(outline.visitors[at]): (int(keys["start"][at]), int(keys["row"][at]), int(allowed[at])) for at in cut}
