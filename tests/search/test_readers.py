import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sessionrank
from sessionrank import SessionRankError
from sessionrank.config.search_log import SearchLogOptions
from sessionrank.data.search.files import plan_search_log
from sessionrank.data.search.qrels import read_qrels
from support import SHARED, needs_data

EXPECTED = [
    ("7", [("破冰 游戏", [("d1", "One, <b>", False), ("d2", "", True)]), ("NA", [("007", "Three", False)])]),
    ("8", [("last", [("d1", "One, <b>", True)])]),
]
NESTED = [
    {
        "session": int(name),
        "queries": [
            {
                "query": query,
                "results": [{"id": id, "title": title, "clicked": clicked} for id, title, clicked in results],
            }
            for query, results in queries
        ],
    }
    for name, queries in EXPECTED
]
XML = """<?xml version='1.0' encoding='utf8'?><logs>
<session num="7" starttime="0"><topic num="3"><desc>d</desc></topic>
 <interaction type="reformulate"><query>破冰  游戏</query><results>
  <result rank="0"><docid>d1</docid><title>One, &lt;b&gt;</title></result></results></interaction>
 <interaction type="page"><query>破冰  游戏</query><results><result rank="10"><id>d2</id><title/></result></results>
  <clicked><click><rank>10</rank></click></clicked></interaction>
 <interaction><query>NA</query><query_id>q2</query_id><results>
  <result rank="1"><clueweb12id>007</clueweb12id><title>Three</title></result></results></interaction></session>
<session num="8"><topic num="4"/><interaction><query>last</query><results>
  <result rank="1"><docid>d1</docid><title>One, &lt;b&gt;</title></result></results>
  <clicked><click><docno>d1</docno></click></clicked></interaction></session></logs>"""
NTCIR = """SessionID\t7
----------------------------
破冰 游戏\tq1\t1427845508.56
1\thttp://a\td1\tOne, <b>\t0\t-1
2\thttp://b\td2\t<unk>\t1\t1427845512.1
----------------------------
NA\tq2\t1427845600.0
1\thttp://c\t007\tThree\t0\t-1\t2

SessionID\t8
----------------------------
last\tq3\t1427849999.0
1\thttp://a\td1\tOne, <b>\t1\t1427850000
"""
FLAT = """Exported searches; January
Session ID;Query;Doc ID;Title;Clicked;Rank;Timestamp
7;NA;007;Three;no;1;31.01.2024 10:05
7;破冰 游戏;d2;;Yes;2;31.01.2024 10:00
;;;;;;
8;last;d1;One, <b>;TRUE;1;31.01.2024 11:00
7;破冰 游戏;d1;One, <b>;0;1;31.01.2024 10:00
"""


def read(path, content, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(plan_search_log(str(path), SearchLogOptions(**options)).sessions())


def plain(sessions):
    return [
        (s.session, [(q.query, [(r.id, r.title, r.clicked) for r in q.results]) for q in s.queries]) for s in sessions
    ]


@pytest.mark.parametrize("text", [XML, NTCIR, FLAT, "\n\n".join(map(json.dumps, NESTED))], ids=lambda text: text[:5])
def test_every_format_gives_the_same_sessions_however_it_is_saved(text, tmp_path):
    for content in (text, text.replace("\n", "\r"), gzip.compress(("\ufeff" + text.replace("\n", "\r\n")).encode())):
        assert plain(read(tmp_path / "log", content)) == EXPECTED


def test_parquet_is_nested_or_flat(tmp_path):
    flat = [
        {"session_id": s["session"], "query": q["query"], **result}
        for s in NESTED
        for q in s["queries"]
        for result in q["results"]
    ]
    for rows in (NESTED, flat):
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "log")
        assert plain(read(tmp_path / "log", None)) == EXPECTED


def test_a_grade_that_pandas_wrote_as_nan_is_missing(tmp_path):
    line = '{"session": 1, "queries": [{"query": "a", "results": [{"id": 1, "grade": NaN}]}]}'
    assert read(tmp_path / "log", line)[0].queries[0].results[0].grade is None


def test_a_query_that_comes_back_is_a_turn_of_its_own_and_a_repeated_result_is_not(tmp_path):
    (session,) = read(tmp_path / "log", "sid,q,doc,title,click\n1,a,x,X,0\n1,a,x,X,1\n1,b,y,Y,\n1,a,z,Z,0\n1,c,,,\n")
    turns = [("a", [("x", "X", True)]), ("b", [("y", "Y", None)]), ("a", [("z", "Z", False)]), ("c", [])]
    assert plain([session]) == [("1", turns)]


@pytest.mark.parametrize(
    ("qrels", "by", "grades"),
    [
        ("3 0 d1 -2\n3 0 007 1\n3 0 elsewhere 3\n", "topic", [0, None, 1]),
        ("q2 007 L2\n", "query_id", [None, None, 2]),
        ("\tquery\tdocno\trelevance\n0\t破冰 游戏\td2\t4\n\tTotal\t\t4\n", "query", [None, 4, None]),
    ],
)
def test_qrels_are_by_whatever_they_match(qrels, by, grades, tmp_path):
    (tmp_path / "qrels.txt").write_text(qrels)
    (tmp_path / "notes.txt").write_text("not a log")
    session, _ = read(tmp_path / "log.xml", XML)
    assert sessionrank.inspect(tmp_path, ["task=search"])["qrels"] == {"files": 1, "by": by}
    read_qrels([str(tmp_path / "qrels.txt")]).apply(session, by)
    assert [result.grade for query in session.queries for result in query.results] == grades


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no search log"),
        (XML[:-20], "not well-formed XML"),
        ("<a>" * 100_000, "nested deeper"),
        (NTCIR.replace("\t1\t1427845512.1", "\tmaybe\t1"), "row 5: clicked"),
        (NTCIR + "stray\n", "row 14: expected rank"),
        (FLAT.replace("Doc ID", "Thing"), "set data.columns.id"),
        (FLAT.replace("31.01.2024 11:00", "-"), "row 6, column 'Timestamp'"),
        ('{"session": 1, "queries": []}\n{"session": 2, "queries": [{}]}', "row 2: queries.0.query"),
        ('{"session": 1, "queries": ' + "[" * 100_000, "Malformed JSON"),
    ],
    ids=lambda value: value[:12],
)
def test_a_fault_is_named(content, message, tmp_path):
    with pytest.raises(SessionRankError, match=message):
        read(tmp_path / "log", content)


@needs_data
@pytest.mark.parametrize(
    ("name", "counts", "by"),
    [("trec-session-2013", (133, 401 + 87, 4449), "topic"), ("thuir-usefulness", (225, 935, 9), "query")],
)
def test_the_real_sets_are_read_in_full(name, counts, by):
    found = sessionrank.inspect(SHARED / "search" / name, ["task=search"])
    assert (found["sessions"], found["queries"], found["events" if by == "topic" else "topics"]) == counts
    assert found["qrels"]["by"] == by and found["graded"] > 2500


@pytest.mark.parametrize(
    "text", [XML, NTCIR, FLAT, json.dumps(NESTED, ensure_ascii=False, indent=1)], ids=lambda t: t[:5]
)
def test_every_format_takes_an_encoding(text, tmp_path):
    assert plain(read(tmp_path / "log", text.encode("utf-16"), encoding="utf-16")) == EXPECTED
    with pytest.raises(SessionRankError, match=r"data\.encoding"):
        read(tmp_path / "log", text.encode("gb18030"))


@pytest.mark.parametrize("padding", [0, *range(65_440, 65_480, 4)])
def test_ampersands_are_read_as_they_were_meant(padding, tmp_path):
    query = "R&D &amp; Q&A; &#38; caf&eacute; <![CDATA[<i>&amp;]]>"
    text = f"<s>{' ' * padding}<session><interaction><query>{query}</query></interaction></session></s>"
    assert read(tmp_path / "log", text)[0].queries[0].query == "R&D & Q&A; & café <i>&amp;"


def test_absent_ranks_are_counted(tmp_path):
    gap = XML.replace("<rank>10</rank>", "<rank>11</rank>").replace("<results>", '<results><result rank="5"/>', 1)
    for text, skipped in (
        (gap, {"result without an id": 1, "click on a rank that is not listed": 1}),
        (NTCIR.replace("2\thttp://b", "4\n5\t<unk>\t<unk>\t<unk>\t0\t-1\n6\thttp://b"), {"result without an id": 2}),
    ):
        (tmp_path / "log").write_text(text)
        found = sessionrank.inspect(tmp_path / "log", ["task=search"])
        assert (found["events"], found["skipped"]) == (4, skipped)


def test_tiangongs_labels_are_of_one_query_in_one_session(tmp_path):
    (tmp_path / "human_label").mkdir()
    (labels := tmp_path / "human_label/sogou_st_human_labels.txt").write_text("1 7\tq2\t007\t3\n2 8\tq2\t007\t1\n")
    session, _ = read(tmp_path / "log.xml", XML)
    assert sessionrank.inspect(tmp_path, ["task=search"])["qrels"] == {"files": 1, "by": "query_in_session"}
    read_qrels([str(labels)]).apply(session, "query_in_session")
    assert [result.grade for query in session.queries for result in query.results] == [None, None, 3]


def test_a_click_that_comes_after_the_next_query_stays_with_its_own(tmp_path):
    rows = ["a,x,0,10", "a,y,1,50", "b,z,0,20", "b,w,1,60", "a,x,0,70"]
    text = "sid,title,q,doc,click,time\n" + "".join(f"1,,{row}\n" for row in rows)
    turns = [(query.query, [r.id for r in query.results]) for query in read(tmp_path / "log", text)[0].queries]
    assert turns == [("a", ["x", "y"]), ("b", ["z", "w"]), ("a", ["x"])]


def test_a_feature_may_have_a_currency_or_a_typographic_minus(tmp_path):
    rows = ["s,q,a,$1299.50", "s,q,b,\N{MINUS SIGN}0.5", "s,q,c,20 EUR"]
    (file := tmp_path / "log.csv").write_text("\n".join(["session,query,id,price", *rows]))
    (session,) = plan_search_log(str(file), SearchLogOptions(columns={"features": ["price"]})).sessions()
    assert [result.features["price"] for result in session.queries[0].results] == [1299.5, -0.5, 20]
