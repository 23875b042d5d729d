"""A user's earlier clicks, and the leave-one-out split, against their plain definitions."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from sessionrank.config.recommend import ClickData
from sessionrank.data import history, parts

SESSIONS = st.lists(
    st.tuples(st.sampled_from(["", "ann", "bob"]), st.lists(st.integers(0, 30), min_size=1, max_size=5).map(sorted)),
    min_size=1,
    max_size=12,
)


def table(sessions):
    """Sessions may overlap in time. Each click has an item of its own."""
    rows = [
        {"session": str(n), "user": user, "start": times[0], "row": n, "log": 0, "first_target": 1, "times": times}
        | {"items": [f"{n}-{step}" for step in range(len(times))]}
        for n, (user, times) in enumerate(sessions)
    ]
    rows.sort(key=lambda row: row["start"])
    return rows, parts.with_visitors(pa.Table.from_pylist(rows))


@given(SESSIONS)
def test_earlier_clicks_are_the_users_own_and_none_is_later_than_the_sessions_start(sessions):
    rows, given_rows = table(sessions)
    found = {row["row"]: row for row in history.with_earlier(given_rows).to_pylist()}
    for at, row in enumerate(rows):
        before = [other for other in rows[:at] if other["user"] == row["user"] != ""]
        clicks = [click for other in before for click in zip(other["times"], other["items"], strict=True)]
        expected = sorted((click for click in clicks if click[0] <= row["start"]), key=lambda click: click[0])
        assert (
            list(zip(found[row["row"]]["earlier_times"], found[row["row"]]["earlier_items"], strict=True)) == expected
        )


def test_only_the_latest_earlier_clicks_are_kept():
    _, sessions = table([("ann", list(range(300))), ("ann", [400])])
    assert history.with_earlier(sessions)["earlier_times"][1].as_py() == list(range(100, 300))


@given(SESSIONS, st.booleans())
def test_leave_one_out_keeps_each_held_out_click_from_the_parts_before_it(sessions, tests):
    sessions, _ = parts.with_examples(table([*sessions, ("", [1, 2, 3, 4])])[1])
    data = ClickData(path="log", split="leave-one-out", test_fraction=0.1 * tests)
    plan = parts.plan_parts(data, {"train": parts.Outline.of(sessions)}, has_clock=True)["train"]
    assert [part.name for part in plan] == ["train", "validation", "test"][: 2 + tests]
    for held_back, part in enumerate(reversed(plan)):
        found = part.of(sessions)[0]
        expected = [items[: max(len(items) - held_back, 1)] for items in sessions["items"].to_pylist()]
        assert found["items"].to_pylist() == expected
        steps = np.array(list(map(len, expected))) - 1
        assert (parts.examples_of(found) == (steps if part.name == "train" else steps.clip(max=1))).all()
