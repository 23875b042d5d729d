"""One request gives one list, whichever way it comes and whatever comes with it."""

import gzip
from concurrent.futures import ThreadPoolExecutor

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sessionrank
from sessionrank import SessionRankError
from sessionrank.progress import Progress
from sessionrank.serving.server import serving
from support import cli, free_port, read_lines, write_lines

sku = st.integers(0, 210).map("sku-{}".format)  # the last few are unknown


@pytest.fixture(scope="module")
def model(trained):
    return sessionrank.load(trained)


@pytest.fixture(scope="module")
def requests(shop):
    prefixes = [session[:end] for session in shop[1350:1400] for end in range(len(session))]
    return [{"id": number, "items": prefix, "k": 1 + number % 30} for number, prefix in enumerate(prefixes)]


@pytest.fixture(scope="module")
def http(trained, shared_ray):
    port = free_port()
    with (
        serving([str(trained.path), f"other={trained.path}/model"], "127.0.0.1", port, Progress(quiet=True)),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        yield client


def assert_same(reply, expected):
    assert reply["scores"] == pytest.approx(expected["scores"], abs=1e-3)
    assert {**reply, "scores": None} == {**expected, "scores": None}


def test_python_predict_and_http_give_the_same_lists(trained, model, requests, http, tmp_path):
    result = cli("predict", trained.path, write_lines(tmp_path / "in.jsonl", requests), "--out", tmp_path / "out.jsonl")
    assert result.returncode == 0, result.stderr
    with ThreadPoolExecutor(8) as pool:
        served = list(pool.map(lambda request: http.post("/v1/recommend", json=request).json(), requests))
    for request, predicted, reply in zip(requests, read_lines(tmp_path / "out.jsonl"), served, strict=True):
        assert len(predicted["items"]) == request["k"] and predicted["id"] == request["id"]
        assert_same(reply, predicted)
        assert_same(model.recommend(**request), predicted)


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


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"{", 422, "Invalid JSON"),
        (b'{"items": "sku-1"}', 422, "items"),
        (b'{"items": [1.5]}', 422, "items.0"),
        (b'{"items": [], "k": 0}', 422, "k"),
        (b'{"items": [], "kk": 3}', 422, "kk"),
        (b'{"items": ' + b"[" * 100_000, 422, "recursion limit"),
        (b'{"items": [], "model": "absent"}', 404, "mhgnn-li, other"),
        (b" " * (9 << 20), 413, "at most"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_is_told_why(http, body, status, message):
    response = http.post("/v1/recommend", content=body)
    assert response.status_code == status and message in response.json()["detail"]


def test_models_are_listed_and_picked_by_name(http, model):
    assert http.get("/healthz").status_code == 200
    assert [entry["version"] for entry in http.get("/v1/models").json()["models"]] == [model.version] * 2
    assert http.post("/v1/recommend", json={"items": [], "model": "other"}).json()["model"] == "other"
    assert "/v1/recommend" in http.get("/openapi.json").json()["paths"]


def test_a_taken_port_and_an_open_host_without_a_key_are_refused(trained, http, monkeypatch):
    monkeypatch.delenv("SESSIONRANK_API_KEY", raising=False)
    for host, port, message in [("127.0.0.1", http.base_url.port, "cannot listen"), ("0.0.0.0", 8000, "API_KEY")]:
        with pytest.raises(SessionRankError, match=message), serving([str(trained.path)], host, port, Progress(True)):
            pass


def test_the_api_key_guards_the_ranking_routes(model, monkeypatch):
    from fastapi.testclient import TestClient

    from sessionrank.serving.api import build_api

    monkeypatch.setenv("SESSIONRANK_API_KEY", "right")
    client = TestClient(build_api({"shop": model}))
    headers = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer right"}]
    assert [client.post("/v1/recommend", json={"items": []}, headers=h).status_code for h in headers] == [401, 401, 200]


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
