"""A shop's search: biased clicks, documents by id, features, filters and updates."""

import copy
import json
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import sessionrank
from search.fixtures import TINY
from sessionrank import SessionRankError
from sessionrank.data.search.simulation import shop_search_log
from sessionrank.tasks.search.task import SearchTask
from sessionrank.tasks.task import Split
from support import assert_same, write_lines

WORDS = ["task=search", "model.name=bm25", "data.train_on=clicks", "rerank.ridge_factors=[2]"]
DENSE = [*WORDS, f"data.text_encoder={TINY}"]


def shop(sessions, bias=1.0):
    return [session.model_dump(mode="json", exclude_defaults=True) for session in shop_search_log(sessions, bias)]


def results_of(log):
    return [result for session in log for query in session["queries"] for result in query["results"]]


def request(session, *keys):
    (query,) = session["queries"]
    return {"query": query["query"], "candidates": [{key: each[key] for key in keys} for each in query["results"]]}


@pytest.fixture(scope="module")
def log():
    return shop(300)


@pytest.fixture(scope="module")
def table(log):
    rows = {r["id"]: (r["id"], r["title"], r["features"]["price"], r["title"].split()[0]) for r in results_of(log)}
    return pd.DataFrame(rows.values(), columns=["doc_id", "title", "price", "colour"])


@pytest.fixture(scope="module")
def by_id(shared_ray, log, table, tmp_path_factory):
    folder, bare = tmp_path_factory.mktemp("by-id"), copy.deepcopy(log)
    for result in results_of(bare):
        del result["title"], result["features"]
    path = write_lines(folder / "log.jsonl", bare)
    return sessionrank.run(None, folder / "run", DENSE, data=path, items=table, quiet=True)


def test_ids_alone_give_the_lists_of_texts(by_id, log, run_job, tmp_path):
    with_texts = run_job(*DENSE, f"data.path={write_lines(tmp_path / 'log.jsonl', log)}")
    assert by_id.metrics["test"]["systems"] == with_texts.metrics["test"]["systems"]
    ours, theirs = sessionrank.load(by_id), sessionrank.load(with_texts)
    assert ours.served == "two_stage"
    for session in log[-20:]:
        whole = request(session, "id", "title", "features")
        history = [{"query": "lamp", "results": [whole["candidates"][3] | {"clicked": True}]}]
        expected = theirs.search(**whole, history=history) | {"version": ours.version}
        assert_same(ours.search(**whole, history=history), expected, 1e-5)
        history[0]["results"] = [{"id": whole["candidates"][3]["id"], "clicked": True}]
        assert_same(ours.search(**request(session, "id"), history=history), expected, 1e-5)


def test_a_flat_log_with_feature_columns_reads_as_the_nested_one(by_id, log, run_job, tmp_path):
    rows = [
        {"Session": s["session"], "Time": s["time"], "Query": s["queries"][0]["query"], "Doc ID": r["id"]}
        | {"Title": r["title"], "Clicked": r["clicked"], "Grade": r["grade"], "Price": r["features"]["price"]}
        for s in log
        for r in s["queries"][0]["results"]
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    flat = run_job(*DENSE, f"data.path={tmp_path / 'log.csv'}", "data.columns.features=[price]")
    assert flat.metrics["test"]["systems"] == by_id.metrics["test"]["systems"]


def test_filters_and_caps_thin_the_whole_ranking(by_id, log, table):
    model, body, rows = sessionrank.load(by_id), request(log[-1], "id"), table.set_index("doc_id")
    body["candidates"].append({"id": "elsewhere"})
    whole = model.search(**body)
    assert whole["unknown"] == ["elsewhere"]
    known = [name for name in whole["items"] if name != "elsewhere"]
    cheap = [name for name in known if rows["price"][name] <= 20]
    assert model.search(**body, filter={"price": {"lte": 20}})["items"] == cheap and 0 < len(cheap) < len(known)
    firsts = list(rows.loc[known].drop_duplicates("colour").index)
    assert model.search(**body, max_per={"colour": 1}, exclude=["elsewhere"])["items"] == firsts


def test_update_adds_and_changes_documents(by_id, log, tmp_path):
    body = request(log[-1], "id")
    first, second, *_ = (candidate["id"] for candidate in body["candidates"])
    changes = pd.DataFrame({"doc_id": [first, "new"], "title": ["garden hose", body["query"]], "price": [3.5, 20.0]})
    assert sessionrank.update(by_id, changes, tmp_path / "m") == {"added": 1, "changed": 1, "skipped": {}}
    body["candidates"].append({"id": "new"})
    spelt_out = copy.deepcopy(body)
    for at, (_, title, price) in zip((0, -1), changes.values, strict=True):
        spelt_out["candidates"][at] |= {"title": title, "features": {"price": price}}
    updated = sessionrank.load(tmp_path / "m")
    assert_same(
        updated.search(**body), sessionrank.load(by_id).search(**spelt_out) | {"version": updated.version}, 1e-5
    )
    assert {first, second} <= {*updated.search(**body, filter={"colour": {"not_in": ["none"]}})["items"]}


def test_what_would_tie_or_go_unread_is_refused(by_id, run_job):
    model = sessionrank.load(by_id)
    with pytest.raises(SessionRankError, match=r"would all tie.*none of these ids"):
        model.search("lamp", [{"id": "x"}, {"id": "y"}])
    with pytest.raises(SessionRankError, match="no feature 'prize'; its features are 'price'"):
        model.search("lamp", [{"id": "p1", "features": {"prize": 3}}])
    with pytest.raises(SessionRankError, match="3,000 of its 3,000 results have no title"):
        run_job(*WORDS, f"data.path={by_id.job.data.path}")


@pytest.mark.slow
def test_weighting_closes_the_gap_to_the_true_grades(run_job, tmp_path):
    words = [*WORDS, f"data.path={write_lines(tmp_path / 'log.jsonl', shop(2000))}", f"data.cache={tmp_path}/cache"]
    raw, default, graded = (run_job(*words, *own) for own in (["data.propensities=none"], [], ["data.train_on=grades"]))
    low, ours, high = (run.metrics["test"]["systems"]["final"]["ndcg@10"] for run in (raw, default, graded))
    assert ours - low > (high - low) / 2 > 0.005
    chances = json.loads((default.path / "model/model.json").read_text())["propensities"]["by_rank"]
    assert chances == pytest.approx(1 / np.arange(1, 11), abs=0.08)
    assert "weighted for position bias" in repr(default) and "not corrected" in (raw.path / "report.html").read_text()
    validation = default.metrics["validation"]
    assert validation["unweighted"]["logged"]["ndcg@10"] > validation["systems"]["logged"]["ndcg@10"] + 0.1


def test_no_list_remembers_its_own_session_or_a_later_one(shared_ray, log, tmp_path):
    """Every click from one session on is flipped. What the lists up to and including it read must not change."""

    def views(name, sessions):
        path, folder = write_lines(tmp_path / f"{name}.jsonl", sessions), tmp_path / name
        task = SearchTask(
            sessionrank.Job(task="search", data={"path": str(path), "propensities": "none"}, model={"name": "bm25"}),
            folder,
        )
        task.prepare(folder, None)
        parts = task.open(folder)
        split = Split("train", parts["train"], parts["validation"], parts["test"])
        seen = []
        with patch("sessionrank.tasks.search.task.cross_fitted", lambda lists, *_: (seen.append(lists), lists)):
            task.fit_elm(task.first_stage(split), split, lambda *_: None)
        (lists,) = seen
        return dict(
            zip(lists.about_lists["name"], np.split(lists.lists.features, lists.lists.offsets[1:-1]), strict=True)
        )

    def flipped(first):
        changed = copy.deepcopy(log)
        for result in results_of(changed[first:]):
            result["clicked"] = not result["clicked"]
        return changed

    plain = views("plain", log)
    for first, untouched in ((150, range(151)), (240, range(300))):  # the second is where validation begins
        other = views(f"from-{first}", flipped(first))
        same = {int(name[1:-2]) for name in plain if np.array_equal(plain[name], other[name])}
        assert same >= {int(name[1:-2]) for name in plain} & {*untouched} and (first == 240 or len(same) < len(plain))
