"""`filter`, `max_per`, `similar`, `export` and `update`."""

import operator
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sessionrank
from recommend import shop
from sessionrank import SessionRankError
from sessionrank.tasks.recommend import selection
from support import assert_same, cli, contents

BRANDS, TAGS = st.sampled_from(["Acme", "Bolt", "Iris", "' OR 1=1 --"]), st.sampled_from("abcz")
BOUNDS = st.dictionaries(st.sampled_from(["gt", "gte", "lt", "lte"]), st.integers(5, 60), min_size=1)
FILTERS = st.fixed_dictionaries(
    {},
    optional={
        "brand": BRANDS | st.lists(BRANDS) | st.fixed_dictionaries({"not_in": st.lists(BRANDS)}),
        "price": BOUNDS,
        "in_stock": st.booleans(),
        "tags": st.dictionaries(st.sampled_from(["in", "not_in", "all"]), st.lists(TAGS, max_size=2)),
    },
)
CAPS = st.dictionaries(st.sampled_from(["brand", "category", "tags"]), st.integers(1, 8))


@pytest.fixture(scope="module")
def items():
    """With tags, which the model was not trained with."""
    items, random = shop.catalogue().set_index("item_id"), np.random.default_rng(0)
    return items.assign(tags=[random.choice(list("abc"), random.integers(4)).tolist() for _ in items.index])


@pytest.fixture(scope="module")
def model(rich, items, tmp_path_factory):
    sessionrank.update(rich, items[["tags"]], out := tmp_path_factory.mktemp("tagged") / "model")
    return sessionrank.load(out)


def values_of(row, column):
    return set(row[column]) if column == "tags" and row else {row[column]} if row else set()


def passes(values, condition):
    if not isinstance(condition, dict):
        condition = {"in": condition if isinstance(condition, list) else [condition]}
    sets = {"in": lambda given: values & given, "not_in": lambda given: not values & given, "all": values.issuperset}
    compare = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
    return all(
        sets[name](set(given)) if name in sets else any(compare[name](value, given) for value in values)
        for name, given in condition.items()
    )


@settings(max_examples=150)
@given(st.lists(st.integers(0, 209), max_size=3), FILTERS, CAPS, st.integers(1, 40), st.booleans(), st.booleans())
def test_a_constrained_list_is_the_whole_ranking_less_what_is_not_allowed(
    model, items, clicks, conditions, caps, k, similar, shallow
):
    clicks, rows, counts, expected = [f"sku-{n}" for n in clicks], items.to_dict("index"), Counter(), []
    ask = (
        (lambda **o: model.similar(clicks[0], **o))
        if similar and clicks
        else (lambda **o: model.recommend(clicks, **o))
    )
    for item in ask(k=1000)["items"]:
        groups = [(column, value) for column in caps for value in values_of(rows.get(item), column)]
        fits = item != "sku-5" and all(counts[group] < caps[group[0]] for group in groups)
        if fits and all(passes(values_of(rows.get(item), name), each) for name, each in conditions.items()):
            expected.append(item)
            counts.update(groups)
    with pytest.MonkeyPatch.context() as patch:  # as if the catalogue were far longer than the first look
        patch.setattr(selection, "DEEPEST", 1 if shallow else 400)
        assert ask(k=k, filter=conditions, max_per=caps, exclude=["sku-5"])["items"] == expected[:k]


def test_dates_have_bounds_and_text_matches_however_it_was_typed(trained, tmp_path):
    added, brands = ["2024-01-31 09:00", "2024-02-01", "2023-12-01"], ["Cafe\u0301\xa0A", "Café A", "Cafe A"]
    sessionrank.update(
        trained, pd.DataFrame({"sku": ["sku-1", "sku-2", "sku-3"], "added": added, "brand": brands}), tmp_path / "b"
    )
    model = sessionrank.load(tmp_path / "b")
    for wanted in ({"added": {"gte": "2024-01-31T08:00"}}, {"brand": "Café A"}):
        assert set(model.recommend([], filter=wanted)["items"]) == {"sku-1", "sku-2"}


def test_a_constrained_request_changes_no_other_in_its_batch(model):
    bodies = [
        {},
        {"filter": {"brand": "Iris", "price": {"lt": 9}}},
        {"max_per": {"category": 1}},
        {"candidates": ["sku-8"]},
    ]
    requests = [model.parse({"items": [f"sku-{n + 20}"]} | body) for n, body in enumerate(bodies)]
    for request, reply in zip(requests, model.answer(requests), strict=True):
        assert_same(reply, model.answer([request])[0])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"filter": {"colour": "red"}}, "no column 'colour'.* 'title', 'category', 'brand', 'price', 'in_stock'"),
        ({"max_per": {"colour": 1}}, "max_per: no column 'colour'"),
        ({"filter": {"price": {"under": 5}}}, "'under' is no operator; use in, not_in, all, gt, gte, lt, lte"),
        ({"filter": {"price": "cheap"}}, "holds numbers, not 'cheap'"),
        ({"filter": {"brand": {"gt": 3}}}, "holds text"),
        ({"max_per": {"brand": 0}}, "max_per.brand"),
    ],
)
def test_a_wrong_constraint_is_told_the_right_ones(model, body, message):
    with pytest.raises(SessionRankError, match=message):
        model.recommend(["sku-1"], **body)


def test_similar_items_and_their_export_follow_the_exported_vectors(rich, model, tmp_path):
    sessionrank.export(rich, tmp_path / "out", k=5)
    vectors, similar = (pq.read_table(tmp_path / f"out/{name}.parquet") for name in ("embeddings", "similar"))
    assert vectors.to_pydict() == model.embeddings().to_pydict()
    matrix, ids = np.array(vectors["vector"].to_pylist()), np.array(vectors["id"].to_pylist())
    best = np.argsort(-(matrix @ matrix.T - 9 * np.eye(len(ids))))[:, :5]
    assert similar["id"].to_pylist() == ids.tolist() and similar["items"].to_pylist() == ids[best].tolist()
    assert model.similar(ids[7], k=5)["items"] == ids[best[7]].tolist()
    assert model.similar("never seen").keys() >= {"unknown", "fallback"}
    with pytest.raises(SessionRankError, match="exists already"):
        sessionrank.export(rich, tmp_path / "out")


def test_update_adds_items_and_changes_columns_and_keeps_all_else(rich, model, items, tmp_path):
    twin, before = items.index[-1], contents(rich.path / "model")
    rows = items.loc[[twin, "sku-30"]].drop(columns="tags").assign(in_stock=["yes", "no"]).rename({twin: "new"})
    rows.rename(columns=str.upper).to_csv(tmp_path / "today.csv", sep=";", decimal=",")
    assert sessionrank.update(rich, tmp_path / "today.csv", tmp_path / "b") == {"added": 1, "changed": 1, "skipped": {}}
    updated = sessionrank.load(tmp_path / "b")
    assert contents(rich.path / "model") == before and updated.version != model.version
    assert updated.similar("new", k=1)["items"] == [twin] and updated.similar("new")["scores"][0] > 0.999
    assert updated.embeddings()[:-1] == model.embeddings()
    assert "new" in updated.recommend([twin], filter={"in_stock": True})["items"]
    for each, is_listed in ((model, True), (updated, False)):
        assert ("sku-30" in each.recommend(["sku-30"], filter={"in_stock": True})["items"]) == is_listed
    with pytest.raises(SessionRankError, match="'price' is 'free'"):
        sessionrank.update(rich, pd.DataFrame({"sku": ["sku-1"], "price": ["free"]}), tmp_path / "c")
    assert not (tmp_path / "c").exists()


def test_update_gives_a_model_of_ids_alone_columns_to_filter_on(trained, items, tmp_path):
    with pytest.raises(SessionRankError, match="the model has none"):
        sessionrank.load(trained).recommend([], filter={"brand": "Acme"})
    items.to_csv(tmp_path / "items.csv")
    said = cli("update", trained.path, "--items", tmp_path / "items.csv", "--out", tmp_path / "b").stdout
    assert "0 new and 199 known items" in said and "10 left out (new to a model without an item table)" in said
    whole, reply = (
        sessionrank.load(trained).recommend(["sku-1"], 1000),
        sessionrank.load(tmp_path / "b").recommend(["sku-1"], 5, filter={"brand": "Acme"}),
    )
    assert reply["items"] == [item for item in whole["items"] if items["brand"].get(item) == "Acme"][:5]
