"""Huge and deep input is handled or refused. The readers run in a process that may not grow past a cap."""

import json
import math
import subprocess
import sys

import pytest

import sessionrank
from support import SMALL, random_sessions, write_lines, write_log

CAPPED = """
import resource, sys, sessionrank
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))  # Arrow reserves 1 GiB of it at once
for path in sys.argv[1:]:
    try:
        word = "task=search" if "search" in path.rpartition("/")[2] else "data.drop_crawlers=false"
        print(sessionrank.inspect(path, [word])["events"])
    except sessionrank.SessionRankError as error:
        print(str(error).replace(path, ""))
"""
DEEP = 1_000_000
TITLE = "long title " * 100_000
ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
RESULT = "<session num='1'><interaction><query>q</query><results><result rank='1'><url>a</url><title>{}</title>"
END = "</result></results></interaction></session></sessions>"
FILES = {
    "one-session.csv": (
        "session,item,time\n" + "".join(f"s,{n % 977},{1_700_000_000 + n}\n" for n in range(100_000)),
        "100000",
    ),
    "deep.jsonl": ('{"session": 1, "events": ' + "[" * DEEP + "]" * DEEP + "}", "deep"),
    "search-deep.jsonl": ('{"queries": ' + "[" * DEEP + "]" * DEEP + "}", "deep"),
    "search-deep.xml": ("<a>" * DEEP + "</a>" * DEEP, "deep"),
    "search-entities.xml": (
        f'<!DOCTYPE s [<!ENTITY e0 "ha">{ENTITIES}]><sessions>{RESULT.format("&e10;")}{END}',
        "entit",
    ),
    "search-title.xml": (f"<sessions>{RESULT.format(TITLE)}{END}", "1"),
    "search-title.csv": (f"session,query,id,title,clicked\ns,q,a,{TITLE},1\ns,q,b,short,0\n", "2"),
    "search-title.jsonl": (
        json.dumps({"session": "s", "queries": [{"query": "q", "results": [{"id": "a", "title": TITLE}]}]}),
        "1",
    ),
    "search-one-session.csv": (
        "session,query,id,title,clicked\n" + "".join(f"s,q{n},a,t,1\n" for n in range(100_000)),
        "10000",
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_each_is_read_or_refused_with_its_cause(tmp_path):
    for name, (text, _) in FILES.items():
        (tmp_path / name).write_text(text)
    said = subprocess.check_output([sys.executable, "-c", CAPPED, *(tmp_path / name for name in FILES)], text=True)
    for (name, (_, expected)), line in zip(FILES.items(), said.splitlines(), strict=True):
        assert line == expected if len(expected) == 1 else expected in line.lower(), name


@pytest.mark.slow
def test_a_job_learns_from_a_session_of_100000_clicks(run_job, tmp_path):
    bot = [number * 7919 % 50 for number in range(100_000)]
    log = write_log(tmp_path / "log.csv", [bot, *random_sessions(0, 100, 50)], clock=False)
    test = write_lines(tmp_path / "test.jsonl", [{"session": "s", "item": item} for item in bot[:3000]])
    words = [
        f"data.path={log}",
        f"data.test_path={test}",
        "data.validation_limit=100",
        "data.drop_crawlers=false",
        *SMALL,
    ]
    run = run_job(*words, "train.epochs=1", "train.batch_size=1024")
    assert (run.metrics["data"]["train"]["examples"] > 100_000, run.metrics["test"]["examples"]) == (True, 2999)
    assert all(map(math.isfinite, sessionrank.load(run).recommend(bot[:10_000])["scores"]))
