"""What is left out of a log, under which reason, and the key that keeps it."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sessionrank
from sessionrank.config.recommend import ClickData
from sessionrank.data import parts
from sessionrank.data.cleaning import period
from sessionrank.data.preparation import prepare
from sessionrank.data.prepared import PreparedClicks
from sessionrank.data.vocabulary import Vocabulary
from sessionrank.errors import SessionRankError
from support import random_sessions

START = 1_700_000_001
HEADER = "session,user,item,time\n"
ROWS = [
    f"s{number},u{number},{item},{START + 600 * number + 7 * step}\n"
    for number, visit in enumerate(random_sessions(0, 400, 300))
    for step, item in enumerate(visit)
]
CLEAN = HEADER + "".join(ROWS)
END = START + 600 * 400


def visit(name, clicks, pause, user="", start=END - 9000):
    return "".join(f"{name},{user},{step % 290},{start + pause * step}\n" for step in range(clicks))


DIRT = {
    "copies": ("".join(ROWS[::3]), "duplicate", "drop_duplicates"),
    "long crawler": (visit("bot", 1001, 30), "crawler", "drop_crawlers"),
    "fast crawler": (visit("bot", 100, 0.5), "crawler", "drop_crawlers"),
    "future": ("s3,u3,1,4070908800\nlate,,1,4070908801\n", "time far outside the log", "drop_stray_times"),
    "last year": (f"s3,u3,1,{START - 300 * 86400}\n", "time far outside the log", "drop_stray_times"),
    "no item": (
        "".join(f"s1,u1,{no},{START}\n" for no in ("(not set)", "\\N", "undefined", "NA")),
        "no item",
        "drop_placeholders",
    ),
    "no session": (
        "".join(f"{no},,1,{START}\n" for no in ("-1", "NA", "(not set)")),
        "no session",
        "drop_placeholders",
    ),
}


@pytest.mark.parametrize("kind", DIRT)
def test_dirt_is_counted_and_changes_nothing_else(write, report, kind):
    rows, reason, key = DIRT[kind]
    clean, path = report(write(CLEAN)), write(CLEAN + rows)
    assert report(path) == clean | {"skipped": {reason: rows.count("\n")}}
    assert report(path, **{key: False})["events"] == len(ROWS) + rows.count("\n")


@pytest.mark.parametrize(
    ("good", "far"),
    [
        ("1700000001000", "0"),
        ("2024-01-31T10:00:01Z", "0001-01-01T00:00:00Z"),
        ("2024-01-31", "9999-12-31"),
        ("2024-01-31", "1970-01-01"),
    ],
)
def test_what_programs_write_for_no_time(write, report, good, far):
    found = report(write(f"session,item,time\n1,a,{far}\n1,b,{good}\n1,c,{good}\n"))
    assert (found["events"], found["skipped"]) == (2, {"time far outside the log": 1})


@pytest.mark.parametrize(
    "content",
    [
        "session,item,time\n1,a,1700000001\n1,a,1700000002\n",
        "session,item,time,type\n1,a,1700000001,view\n1,a,1700000001,buy\n",
        "session,item,date,step\n1,a,2024-01-31,1\n1,a,2024-01-31,2\n",
        "session,item\n1,a\n1,a\n",
        "session,item,date\n1,a,2024-01-31\n1,a,2024-01-31\n",
        "session,item,time\n1,a,2024-01-31 10:01\n1,a,2024-01-31 10:01\n1,b,2024-01-31 10:02\n",
        "session,item,time\n1,a,1700000001\n1,b,1700000001\n1,a,1700000001\n",
        HEADER + visit("basket", 500, 0),
        "user_id,item,time\n" + "".join(f"u,{step},{START + 3601 * step}\n" for step in range(1500)),
    ],
    ids=["repeat", "two types", "counter", "no clock", "days", "minutes", "time of the session", "basket", "history"],
)
def test_what_a_person_may_have_done_stays(write, report, content):
    columns = {"session": "user_id"} if content.startswith("user_id") else {}
    assert report(write(content), columns=columns)["events"] == content.count("\n") - 1


def test_a_crawler_does_not_make_the_clock_look_coarse(write, report):
    path = write(HEADER + "".join(f"bot,,{step},{START + step // 9}\n" for step in range(3000)) + "".join(ROWS * 2))
    assert report(path)["skipped"] == {"duplicate": len(ROWS), "crawler": 3000}


def test_zero_is_a_placeholder_only_among_long_ids(write, report):
    for first, skipped in ((1, {}), (51_001, {"no session": 1})):
        assert report(write(f"session,item\n0,a\n{first},a\n{first + 1},a\n{first + 2},a\n"))["skipped"] == skipped


def test_a_bare_na_is_missing_where_text_is_quoted(write, sessions):
    assert sessions(write('"session","item"\n1,"NA"\n1,NA\n1,"b"\n')) == [("1", ["NA", "b"])]


@given(st.lists(st.integers(0, 30), min_size=1, max_size=40), st.integers(4000, 40_000), st.sampled_from([-1, 1]))
def test_the_period_is_the_log_without_its_strays(pauses, distance, side):
    days = np.cumsum(pauses).tolist()
    stray = max(days) + distance if side > 0 else min(days) - distance
    assert period(Counter(days * 2)) == period(Counter([*days, *days, stray])) == (min(days), max(days))


@pytest.mark.parametrize(
    "rows",
    [visit("long", 900, 2), "".join(visit(f"b{n}", 9, 2, "busy", END - 90 * n) for n in range(300))],
    ids=["session", "user"],
)
def test_no_visitor_carries_the_test_part(write, report, rows):
    path = write(CLEAN + rows)
    fair, unfair = report(path)["split"], report(path, max_visitor_share=1)["split"]
    assert fair["skipped"][parts.OVER_SHARE] >= 869 and parts.OVER_SHARE not in unfair["skipped"]
    assert abs(fair["test"]["examples"] - report(write(CLEAN))["split"]["test"]["examples"]) <= parts.ALWAYS_ALLOWED


@given(st.integers(0, 10**6), st.integers(2, 300))
def test_each_visitor_keeps_within_the_limit(seed, people):
    random = np.random.default_rng(seed)
    keys = np.array([(at, at) for at in range(500)], [("start", np.int64), ("row", np.int64)])
    outline = parts.Outline(keys, random.zipf(1.7, 500).clip(1, 999), random.zipf(1.3, 500) % people, 1)
    train, *held_out = parts.plan_parts(ClickData(path=""), {"train": outline}, True)["train"]
    share = max(0.02, 2 / len(set(outline.visitors)))
    assert train.stop > 0
    for part in held_out:
        given = Counter()
        for at in range(part.first, part.stop):
            _, row, allowed = part.limits.get(outline.visitors[at], (0, -1, 0))
            given[outline.visitors[at]] += outline.examples[at] if at > row else allowed * (at == row)
        assert max(given.values()) <= max(parts.ALWAYS_ALLOWED, share * given.total())


def test_a_run_does_what_inspect_said(shared_ray, write, report, tmp_path):
    extra = "".join(rows for rows, _, _ in DIRT.values()) + visit("long", 200, 2) + f"alone,,1,{START}\n"
    path, folder = write(CLEAN + extra), tmp_path / "prepared"
    prepare(ClickData(path=path), Vocabulary.empty(), folder)
    said, prepared = report(path), PreparedClicks(folder)
    skipped = prepared.summary["logs"]["train"]["skipped"]
    assert skipped == said["skipped"] | said["split"]["skipped"] and len(skipped) >= 7
    for part in ("train", "validation", "test"):
        assert sum(shard.examples for shard in prepared.shards(part)) == said["split"][part]["examples"]
    (shard,) = prepared.shards("test")
    rows, known = prepared.sessions(shard).to_pylist(), prepared.vocabulary("refresh").ids.to_pylist()
    unknown = [item not in known for row in rows for item in row["items"][row["first_target"] :]]
    assert said["split"]["test"]["unknown_share"] == pytest.approx(np.mean(unknown), abs=1e-4)
    assert prepared.last_time("refresh") < END * 10**9


def test_a_run_stops_if_most_of_the_log_is_left_out(shared_ray, write, report, tmp_path):
    path = write(CLEAN + f"-1,,1,{START}\n" * 3000)
    with pytest.raises(SessionRankError, match=r"no session: 3,000\); set data\.columns\.session") as error:
        prepare(ClickData(path=path), Vocabulary.empty(), tmp_path / "prepared")
    assert report(path)["split"] == {"refused": str(error.value)}
    assert "test" in report(path, max_left_out=1)["split"]


def test_inspect_counts_an_event_type_under_its_usual_spelling(tmp_path):
    (log := tmp_path / "log.csv").write_text("session_id,item_id,event\n1,a,VIEW\n1,b,View\n1,c,View\n1,c,cart\n")
    assert sessionrank.inspect(log)["types"] == {"View": 3, "cart": 1}
