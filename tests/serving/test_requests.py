"""One request gives one list, whichever way it comes and whatever comes with it."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sessionrank
from sessionrank import SessionRankError
from sessionrank.serving import batch
from support import assert_same, read_lines, write_lines

sku = st.integers(0, 210).map("sku-{}".format)  # the last few are unknown


@pytest.fixture(scope="module")
def model(trained):
    return sessionrank.load(trained)


def test_a_prefix_is_not_told_its_answer_by_a_longer_one_in_the_batch(model):
    short, longer = (model.parse({"items": items}) for items in (["sku-1", "sku-2"], ["sku-1", "sku-2", "sku-150"]))
    assert_same(model.answer([longer, short, longer])[1], model.answer([short])[0])


@given(st.lists(sku, max_size=6), st.lists(sku, max_size=40), st.none() | st.lists(sku, max_size=40), st.booleans())
def test_filters_only_remove_items_from_the_one_order(model, items, exclude, candidates, exclude_seen):
    everything = model.recommend(items, k=1000)
    assert len(set(everything["items"])) == len(model.vocabulary)
    assert everything["scores"] == sorted(everything["scores"], reverse=True)
    banned = set(exclude + items if exclude_seen else exclude)
    expected = [
        item for item in everything["items"] if item not in banned and (candidates is None or item in candidates)
    ]
    reply = model.recommend(items, k=15, exclude=exclude, candidates=candidates, exclude_seen=exclude_seen)
    assert reply["items"] == expected[:15]


def test_predict_reads_and_writes_parquet_and_files_as_people_save_them(trained, model, tmp_path):
    pq.write_table(pa.Table.from_pylist([{"id": 7, "items": ["sku-1", "x"]}]), tmp_path / "in.parquet")
    (tmp_path / "in.gz").write_bytes(gzip.compress(b'\xef\xbb\xbf\r\n{"id": 7, "items": ["sku-1", "x"]}\r\n\r\n'))
    for source in ("in.parquet", "in.gz"):
        assert sessionrank.predict(trained, tmp_path / source, tmp_path / "out.parquet", k=3) == 1
        (reply,) = pq.read_table(tmp_path / "out.parquet").to_pylist()
        assert (reply["id"], reply["items"], reply["unknown"]) == ("7", model.recommend(["sku-1"], 3)["items"], ["x"])


def test_a_bad_line_is_named_and_the_earlier_output_stays(trained, tmp_path):
    source, out = write_lines(tmp_path / "in.jsonl", [{"items": []}, {"items": 3}]), tmp_path / "out.jsonl"
    out.write_text("earlier")
    with pytest.raises(SessionRankError, match=r"in\.jsonl, line 2: items"):
        sessionrank.predict(trained, source, out)
    with pytest.raises(SessionRankError, match="is the input"):
        sessionrank.predict(trained, source, source)
    assert out.read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("patience", [60, 0], ids=["threads", "ray data"])
def test_a_large_input_keeps_its_order(patience, trained, model, shop, shared_ray, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 3)
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    for name, value in {
        "LOCAL_SECONDS": patience,
        "BATCH": 100,
        "PIECE_SECONDS": 0.02,
        "WINDOW_BYTES": 150_000,
    }.items():
        monkeypatch.setattr(batch, name, value)
    requests = [{"id": number, "items": session} for number, session in enumerate(shop)]
    assert sessionrank.predict(trained, write_lines(tmp_path / "in", requests), tmp_path / "out") == len(shop)
    for reply, expected in zip(
        read_lines(tmp_path / "out"), model.answer(list(map(model.parse, requests))), strict=True
    ):
        assert_same(reply, expected)
    with pytest.raises(SessionRankError, match=r"^[^\n]*line 401: items[^\n]*$"):
        sessionrank.predict(trained, write_lines(tmp_path / "in", [*requests[:400], {"items": 3}]), tmp_path / "out")


@pytest.mark.parametrize("device", ["cuda:99", "gpu"])
def test_a_device_that_is_not_there_is_refused(device, trained, tmp_path):
    requests = write_lines(tmp_path / "in", [{"items": ["sku-1"]}])
    with pytest.raises(SessionRankError, match=rf"^torch cannot use the device '{device}'[^\n]*$"):
        sessionrank.predict(trained, requests, device=device)
    assert sessionrank.predict(trained, requests, device="cpu:0") == sessionrank.predict(trained, requests)
