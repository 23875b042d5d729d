"""Item tables as people save them."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sessionrank
from sessionrank import SessionRankError
from sessionrank.config.items import ItemOptions
from sessionrank.data.items.encoding import EncodedItems
from sessionrank.data.items.table import read_items
from support import write_log

ROWS = [
    {
        "sku": f"00{n}",
        "title": f"A fine {['kettle', 'lamp', 'Füller'][n % 3]}, model {n}",
        "brand": ["Acme", "Bolt, Inc.", None][n % 3],
        "tags": [["home", "sale"], ["home"], ["office", "new"], None][n % 4],
        "price": None if n == 5 else 1000.5 + n,
        "in_stock": n % 2 == 0,
    }
    for n in range(24)
]
ROLES = {"categories": ["brand", "tags"], "text": ["title"], "numbers": ["price"]}


def read(path, **options):
    return read_items(ItemOptions(items=str(path), **options))


def spelt(tags=lambda tags: "|".join(tags), price=str):
    frame = pd.DataFrame(ROWS)
    frame["tags"], frame["price"] = (frame[c].map(f, na_action="ignore") for c, f in (("tags", tags), ("price", price)))
    return frame


FORMS = {
    "parquet": lambda path: pd.DataFrame(ROWS).to_parquet(path),
    "json": lambda path: path.write_text(json.dumps(ROWS)),
    "csv": lambda path: spelt().to_csv(path, index=False),
    "tags between commas": lambda path: spelt(", ".join).to_csv(path, index=False),
    "tags as Python prints them": lambda path: spelt(repr).to_csv(path, index=False, na_rep="NULL"),
    "prices with a currency": lambda path: spelt(price="${:,.2f}".format).to_csv(path, index=False, sep="\t"),
    "a European spreadsheet": lambda path: path.write_text(
        "\ufeffCatalogue of May\r\n\r\n"
        + spelt(price=lambda price: f"{price} €".replace(".", ",")).to_csv(index=False, sep=";", lineterminator="\r\n")
        + ";;;;;\r\nTotal;;;;23276,5;\r\n"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table_and_roles(form, tmp_path):
    FORMS[form](tmp_path / "items")
    table = read(tmp_path / "items")
    assert table.columns.add_column(0, "sku", table.ids).to_pylist() == ROWS
    assert table.roles == ROLES and "changes with time" in table.summary["unused"]["in_stock"]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,500", "9.5"], [1500, 9.5]),
        (["1,500", "9,5"], [1.5, 9.5]),
        (["1.500", "2.000,25"], [1500, 2000.25]),
        (["1,500", "-2,000,000"], [1500, -2e6]),
        (["1\u202f500,5", "7"], [1500.5, 7]),
        (["CHF 1'500.50", "CHF 7"], [1500.5, 7]),
    ],
)
def test_a_column_tells_its_decimal_mark(cells, numbers, tmp_path):
    (path := tmp_path / "items.tsv").write_text(f"sku\tprice\na\t{cells[0]}\nb\t{cells[1]}\n")
    assert read(path).columns["price"].to_pylist() == numbers


def test_columns_that_would_mislead_are_not_read(tmp_path):
    frame = pd.DataFrame({"id": range(40), "category_id": np.arange(40) % 5, "weight": np.arange(40) % 7})
    unread = {
        "units_sold": np.arange(40) * 1.5,
        "ean": 4006381333931 + np.arange(40),
        "image": [f"https://shop.example/{n}.jpg" for n in range(40)],
        "added": [f"2024-01-{1 + n % 28:02}" for n in range(40)],
        "currency": "EUR",
        "note": None,
    }
    frame.assign(**unread).to_csv(path := tmp_path / "items.csv", index=False)
    table = read(path)
    assert table.roles == {"categories": ["category_id"], "text": [], "numbers": ["weight"]}
    assert list(table.summary["unused"]) == list(unread)
    assert read(path, item_columns={"numbers": ["units_sold"], "categories": []}).roles["numbers"] == ["units_sold"]


def test_the_last_row_of_an_id_counts_and_the_others_are_counted(tmp_path):
    (path := tmp_path / "items.csv").write_text("sku,brand\na,old\nb,x\n,y\na,new\nc,x\n")
    table = read(path)
    assert dict(zip(table.ids.to_pylist(), table.columns["brand"].to_pylist(), strict=True)) == {
        "a": "new",
        "b": "x",
        "c": "x",
    }
    assert table.summary["skipped"] == {"no id": 1, "a later row has its id": 1}


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("code,brand\na,x\n", {}, "set data.item_columns.id"),
        ("sku,brand\n", {}, "holds no"),
        ("sku,brand\na,x\na,y\na,z\n", {}, "give each item one row"),
        ("sku,brand\na,x\n", {"text": ["titel"]}, "titel"),
        ("sku,brand\na,x\n", {"text": ["brand"], "categories": ["brand"]}, "more than one role"),
        ("sku,price\na,1.5\nb,ask us\n", {"numbers": ["price"]}, "ask us"),
    ],
)
def test_a_bad_table_is_told_why(text, columns, message, tmp_path):
    (path := tmp_path / "items.csv").write_text(text)
    with pytest.raises(SessionRankError, match=message):
        read(path, item_columns=columns)


def test_inspect_shows_what_is_read_and_that_the_table_makes_targets_known(tmp_path):
    FORMS["csv"](items := tmp_path / "items.csv")
    log = write_log(tmp_path / "log.csv", [["001", "other"]] * 18 + [["001", "007"]] * 2)
    alone, found = sessionrank.inspect(log), sessionrank.inspect(log, {"data.items": str(items)})
    assert found["item_table"]["columns"] == {"id": "sku", **ROLES}
    assert found["item_table"]["log_items_in_it"] == pytest.approx(2 / 3, abs=1e-3)
    assert [each["split"]["test"]["unknown_share"] for each in (alone, found)] == [1, 0]


@given(
    st.lists(
        st.tuples(st.lists(st.sampled_from("abcAB"), max_size=4), st.none() | st.floats(-1e6, 1e6)),
        min_size=1,
        max_size=30,
    ),
    st.randoms(),
)
def test_an_items_tags_are_its_shared_values_whatever_the_order_of_the_rows(tmp_path_factory, rows, random):
    def encoded(rows):
        schema = pa.schema({"id": pa.string(), "tags": pa.list_(pa.string()), "price": pa.float64()})
        pa.parquet.write_table(pa.Table.from_pylist(rows, schema), path := tmp_path_factory.mktemp("items") / "items")
        table = read(path, item_columns={"categories": ["tags"], "numbers": ["price"]})
        items, found = EncodedItems.of(table, "auto", None, path.parent), {}
        tags = items.encoding.tags.to_pylist()
        for row, tag, weight in zip(items.tags.rows, items.tags.values, items.weights, strict=True):
            found.setdefault((items.ids[row].as_py(), tags[tag]["column"]), {})[tags[tag]["value"]] = weight
        return found

    rows = [{"id": f"i{n}", "tags": tags, "price": price} for n, (tags, price) in enumerate(rows)]
    found, own = encoded(rows), [{tag.lower() for tag in row["tags"]} for row in rows]
    assert found == encoded(random.sample(rows, len(rows)))
    assert all(sum(weight**2 for weight in tags.values()) == pytest.approx(1) for tags in found.values())
    for row, tags in zip(rows, own, strict=True):
        assert set(found.get((row["id"], 0), ())) == {tag for tag in tags if sum(tag in other for other in own) > 1}
        assert ((row["id"], 1) in found) == (row["price"] is not None)
