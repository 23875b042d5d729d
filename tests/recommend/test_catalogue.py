"""Whole jobs with an item table, event types, times and users."""

import numpy as np
import pandas as pd
import pytest

import sessionrank
from recommend import shop
from sessionrank import SessionRankError
from sessionrank.artifacts.model_folder import open_model_folder
from sessionrank.data.prepared import PreparedClicks
from sessionrank.storage import read_table
from sessionrank.tasks.recommend.held_out import held_out
from sessionrank.tasks.recommend.ranker import ClickRanker
from support import contents, random_sessions, write_log


@pytest.fixture(scope="module")
def asked():
    return list(shop.requests_of(shop.events()))


@pytest.fixture(scope="module")
def model(rich):
    return sessionrank.load(rich)


def evaluated_lists(run):
    ranker = ClickRanker.open(open_model_folder(run.path))
    pieces = held_out(PreparedClicks(next((run.path / "prepared").iterdir())), "test")
    tops = [ranker.recommender.top(piece.examples(ranker).prefixes, [ranker.served], 20) for piece in pieces]
    return np.array(ranker.vocabulary.ids.to_pylist())[np.concatenate([top[ranker.served][0] for top in tops])]


def test_requests_get_the_lists_that_were_evaluated(rich, asked, model):
    replies = sessionrank.predict(rich, pd.DataFrame([request for request, _ in asked]))["items"].to_pylist()
    assert rich.metrics["served"] == "two_stage" and (evaluated_lists(rich) == replies).mean() > 0.999
    assert model.recommend(**asked[5][0])["items"] == replies[5]
    hits = np.array([target["id"] in reply for (_, target), reply in zip(asked, replies, strict=True)])
    known = dict(zip(model.vocabulary.ids.to_pylist(), model.vocabulary.counts, strict=True))
    kinds = {name: [target["event"] == name for _, target in asked] for name in ("view", "addtocart", "transaction")}
    for name, among in (kinds | {"cold": [not known[target["id"]] for _, target in asked]}).items():
        figures = rich.metrics["test"]["slices"][name]
        assert figures["examples"] == sum(among)
        assert figures["systems"]["final"]["hr@20"] == pytest.approx(hits[among].mean())


def test_cold_items_are_ranked_and_understood_and_do_not_flood_the_lists(rich, model):
    test, items = rich.metrics["test"], shop.catalogue().set_index("item_id")
    assert test["unknown_targets"] == 0 and test["slices"]["cold"]["systems"]["final"]["hr@20"] > 0.4
    assert 0.02 < test["cold_share"] < 0.3
    for new in items.index[-10:]:
        reply = model.recommend([new], k=5, exclude_seen=True)
        assert "unknown" not in reply and "fallback" not in reply
        assert (items["category"].reindex(reply["items"]) == items["category"][new]).sum() >= 3
    assert "unknown" not in model.recommend(["sku-0"])  # the table lacks it


def test_each_new_input_is_read_and_plain_ids_still_work(model, asked):
    request = next(request for request, _ in asked if len(request["items"]) > 2 and request["earlier"])
    clicks, plain = request["items"], [click["id"] for click in request["items"]]
    others = [
        request | {"earlier": []},
        request | {"items": [click | {"event": "transaction"} for click in clicks]},
        request | {"items": [click | {"time": clicks[0]["time"]} for click in clicks]},
        {"items": plain},
    ]
    assert len({tuple(model.recommend(**each)["scores"]) for each in (request, *others)}) == 5
    assert model.recommend(plain) == model.recommend([{"id": item} for item in plain])
    shouted = [click | {"event": click["event"].upper()} for click in clicks]
    assert model.recommend(shouted) == model.recommend(clicks)
    assert model.recommend([{"id": plain[0], "event": "wish"}])["unknown_events"] == ["wish"]
    with pytest.raises(SessionRankError, match="time"):
        model.recommend([{"id": plain[0], "time": "yesterday"}])


def test_a_returning_user_gets_their_own_category_before_any_click(model):
    categories = shop.catalogue().set_index("item_id")["category"]
    earlier = [f"sku-{n}" for n in (40, 45, 47, 50)]
    reply = model.recommend([], earlier=earlier, k=5)
    assert "fallback" not in reply and (categories.reindex(reply["items"]) == categories["sku-40"]).all()


def test_the_report_shows_slices_coverage_and_titles(rich):
    page, titles = (rich.path / "report.html").read_text(), set(shop.catalogue()["title"])
    shown = [title for sample in rich.metrics["test"]["samples"] for title, _ in sample["ranked"]]
    assert set(shown) <= titles | {"sku-0"} and all(title in page for title in shown)
    assert all(word in page for word in ("addtocart", "in no training session", "Catalogue coverage", "in_stock"))


def test_a_test_click_or_a_later_session_changes_no_earlier_list(rich, run_shop, asked):
    log = shop.events()
    moment = log[log["timestamp"] >= shop.LATER]["timestamp"].quantile(0.5)
    changed = log["timestamp"] > moment
    log.loc[changed, ["item_id", "event_type"]] = np.array([["sku-9", "transaction"]] * changed.sum())
    run = run_shop(log)
    assert contents(run.path / "model") == contents(rich.path / "model")
    same = (evaluated_lists(run) == evaluated_lists(rich)).all(1)
    before = np.array([request["items"][-1]["time"] <= f"{moment:%FT%TZ}" for request, _ in asked])
    assert same[before].all() and before.sum() > 100 and not same[~before].any()


def test_a_warm_start_keeps_the_encoding_and_takes_new_tags(rich, run_shop, model):
    log, items = shop.events(), shop.catalogue()
    log["timestamp"] += np.timedelta64(90, "D")
    items.loc[items.index[-3:], ["item_id", "brand"]] = [[f"new-{n}", "Zephyr"] for n in range(3)]
    run = run_shop(log[-2000:], f"train.init_from={rich.path}", "train.learning_rate=1e-9", items=items)
    before, after = model.recommender.network, sessionrank.load(run).recommender.network
    assert len(after.content.tags.weight) == len(before.content.tags.weight) + 1
    assert after.item_vectors()[:150].numpy() == pytest.approx(before.item_vectors()[:150].numpy(), abs=0.02)


def test_event_weights_decide_what_is_learnt(run_job, tmp_path):
    """After `a`, three of four shoppers look at `b`, and one buys `c`."""
    rows = [f"{n},a,view\n{n}," + ("b,view" if n % 4 else "c,buy") for n in range(800)]
    (log := tmp_path / "log.csv").write_text("\n".join(["session_id,item_id,event", *rows]))
    for weight, best in ((1, "b"), (9, "c")):
        run = run_job(f"data.path={log}", "model.name=gru4rec", f"data.event_weights.buy={weight}", "rerank.hidden=4")
        assert sessionrank.load(run).recommend([{"id": "a", "event": "view"}], k=1)["items"] == [best]
    with pytest.raises(SessionRankError, match=r"names 'purchase', but .* has only 'view', 'buy'"):
        run_job(f"data.path={log}", "data.event_weights.purchase=2")


def test_leave_one_out_keeps_held_out_clicks_from_the_model(run_job, tmp_path):
    sessions = [list(dict.fromkeys([*row, 97, 98, 99])) for row in random_sessions(0, 300, 90)]
    log = write_log(tmp_path / "log.csv", [[*row, f"test{n % 3}"] for n, row in enumerate(sessions)])
    run = run_job(f"data.path={log}", "data.split=leave-one-out", "model.name=sasrec", "train.epochs=1")
    model, test = sessionrank.load(run.path / "tested"), run.metrics["test"]
    ids, index = model.vocabulary.ids.to_pylist(), model.recommender.index.sessions
    assert [[int(ids[item]) for item in index[row]] for row in range(len(index))] == sessions
    assert test["examples"] == test["unknown_targets"] == 300
    assert sessionrank.load(run).recommender.index.sessions.lengths.tolist() == [len(row) + 1 for row in sessions]
    assert read_table(run.path / "test_ranks.arrow")["position"].to_pylist() == list(map(len, sessions))
    assert run.metrics["validation"]["unknown_targets"] == run.metrics["validation"]["examples"]
    assert not {"1", "2"} & set(model.recommend([1, 2])["items"])  # no session of this log returns to an item


def test_a_table_of_other_ids_is_refused(run_job, shop_files, tmp_path):
    (items := tmp_path / "items.csv").write_text("id,brand\n1,a\n2,a\n3,b\n")
    with pytest.raises(SessionRankError, match=r"has 0% of the log's items.*set data\.item_columns\.id"):
        run_job(f"data.path={shop_files[0]}", f"data.items={items}")
