"""One real `sessionrank serve`, with two replicas and all three tasks. The last test ends it."""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import sessionrank
from recommend import shop as rich_shop
from search.fixtures import request as search_request
from search.fixtures import sessions
from sessionrank.artifacts.model_folder import writing_model_folder
from support import COMMAND, assert_same, cli, free_port, read_lines, wait_until, write_lines

KEY = {"Authorization": "Bearer right"}


@pytest.fixture(scope="module")
def service(trained, coca, run_job, lists_file, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("service"), free_port()
    runs = {"recommend": trained, "search": coca, "rerank": run_job("task=rerank", f"data.path={lists_file}")}
    shop = shutil.copytree(trained.path / "model", folder / "shop")
    words = [shop, coca.path, runs["rerank"].path, "--port", str(port), "--replicas=2", "--max-queue=16"]
    environment = os.environ | {"SESSIONRANK_API_KEY": "right"}
    process = psutil.Popen([*COMMAND, "serve", *words], env=environment, stderr=subprocess.PIPE, text=True)
    try:
        said = next(line for line in process.stderr if line.startswith(("Serving", "error", "Traceback")))
        assert said.startswith("Serving"), said + process.stderr.read()
        shutil.rmtree(shop)  # the service has its own copy
        limits = httpx.Limits(max_connections=None)
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=KEY, timeout=60, limits=limits, trust_env=False
        ) as http:
            yield SimpleNamespace(http=http, port=port, process=process, runs=runs)
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture(scope="module")
def requests(shop):
    prefixes = [session[:end] for session in shop[1350:1400] for end in range(len(session))]
    lists = [[{"id": f"00{n}", "features": [n * m % 7 - 3, n / 9]} for n in range(7)] for m in range(1, 40)]
    return {
        "recommend": [{"id": number, "items": prefix, "k": 1 + number % 30} for number, prefix in enumerate(prefixes)],
        "search": [search_request(session) for session in sessions(30, seed=1)],
        "rerank": [{"candidates": candidates} for candidates in lists],
    }


@contextmanager
def load_on(service, requests):
    """Each request and its response, or the failure of its connection, while the block runs."""
    done, seen = threading.Event(), []

    def ask(first):
        while not done.wait(0.05):
            request = requests[(first + len(seen)) % len(requests)]
            try:
                seen.append((request, service.http.post("/v1/recommend", json=request)))
            except httpx.TransportError as error:
                seen.append((request, error))

    with ThreadPoolExecutor(4) as pool:
        tasks = [pool.submit(ask, first) for first in range(4)]
        try:
            yield seen
        finally:
            done.set()
        for task in tasks:
            task.result()


def samples(service, name):
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    return [sample for family in families for sample in family.samples if sample.name == name]


def replicas(service):
    return [p for p in service.process.children(recursive=True) if "ServeReplica" in " ".join(p.cmdline())]


@pytest.mark.parametrize("task", ["recommend", "search", "rerank"])
def test_http_under_load_gives_the_lists_of_predict_whatever_comes_beside_them(service, requests, task, tmp_path):
    sessionrank.predict(service.runs[task], write_lines(tmp_path / "in", requests[task]), tmp_path / "out")
    mixed = [body for request in requests[task] for body in (request, request | {"k": "many"})]
    with ThreadPoolExecutor(12) as pool:
        responses = list(pool.map(lambda body: service.http.post(f"/v1/{task}", json=body), mixed))
    assert {response.status_code for response in responses[1::2]} == {422}
    for response, predicted in zip(responses[::2], read_lines(tmp_path / "out"), strict=True):
        assert_same(response.json(), predicted, 0.1 if task == "search" else 1e-3)  # BERT runs in bfloat16


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"{", 422, "Invalid JSON"),
        (b'{"items": "sku-1"}', 422, "items"),
        (b'{"items": [1.5]}', 422, "items.0"),
        (b'{"items": ["\\ud800"]}', 422, "Invalid JSON"),
        (b'{"items": [], "k": 1001}', 422, "k"),
        (b'{"items": [], "kk": 3}', 422, "kk"),
        (json.dumps({"items": ["a"] * 100_000}).encode(), 422, "at most 10000"),
        (b'{"items": ' + b"[" * 100_000, 422, "recursion limit"),
        (b'{"items": [], "model": "coca"}', 404, "has mhgnn-li"),
        (b" " * (9 << 20), 413, "at most"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_is_told_why(service, body, status, message):
    response = service.http.post("/v1/recommend", content=body)
    assert response.status_code == status and message in response.json()["detail"]


def test_the_key_guards_all_but_health_and_the_docs(service):
    for key in ("", "Bearer wrong", "right"):
        ask = {"headers": {"Authorization": key}}
        assert service.http.post("/v1/recommend", json={"items": []}, **ask).status_code == 401
        paths = ("/v1/models", "/metrics", "/healthz", "/readyz", "/docs")
        assert [service.http.get(path, **ask).status_code for path in paths] == [401, 401, 200, 200, 200]


def test_metrics_count_the_requests_of_both_replicas(service):
    def totals():
        time.sleep(1.5)
        names = ("requests_total", "errors_total", "fallbacks_total", "request_seconds_count")
        return [sum(sample.value for sample in samples(service, f"sessionrank_{name}")) for name in names]

    before = totals()
    for body in [{"items": ["never seen"]}] * 3 + [{"items": ["sku-1"]}] * 5 + [{}] * 2:
        service.http.post("/v1/recommend", json=body)
    assert [after - earlier for after, earlier in zip(totals(), before, strict=True)] == [10, 2, 3, 10]
    assert len({sample.labels["replica"] for sample in samples(service, "sessionrank_queued")}) == 2


def test_schemathesis_finds_no_server_error(service, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    words = [f"{service.http.base_url}/openapi.json", "-H", "Authorization: Bearer right", "--checks", checks]
    command = [Path(sys.executable).with_name("schemathesis"), "run", *words, "--max-examples=25", "--seed=0"]
    result = subprocess.run([*command, "--phases=examples,fuzzing"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "Tested: 8" in result.stdout, result.stdout


def test_overload_is_shed_while_other_models_and_health_still_answer(service, requests):
    heavy = {"query": "jaguar", "candidates": [{"id": n, "text": "a big cat " * 20} for n in range(40)]}
    with ThreadPoolExecutor(120) as pool:
        flood = [pool.submit(service.http.post, "/v1/search", json=heavy) for _ in range(120)]
        wait_until(lambda: any(task.done() and task.result().status_code == 503 for task in flood), 60)
        assert (
            service.http.post("/v1/recommend", json={"items": []}).is_success
            and service.http.get("/healthz").is_success
        )
    responses = [task.result() for task in flood]
    assert {response.status_code for response in responses} == {200, 503}
    assert all("overloaded" in r.text and r.headers["Retry-After"] for r in responses if r.status_code == 503)
    assert service.http.post("/v1/search", json=heavy).is_success


def test_a_flood_of_quick_requests_is_refused_before_the_replicas_and_still_counted(service):
    def refused():
        service.http.post("/v1/recommend", json={"items": []}, headers={"x-sessionrank-refused": "7"})
        time.sleep(1.5)
        found = [s for s in samples(service, "sessionrank_requests_total") if s.labels["status"] == "503"]
        return sum(sample.value for sample in found if sample.labels["task"] == "recommend")

    before, request = refused(), b'POST /v1/recommend HTTP/1.1\r\nHost: a\r\nContent-Length: 12\r\n%s\r\n{"items":[]}'
    with ExitStack() as stack:
        callers = [stack.enter_context(socket.create_connection(("127.0.0.1", service.port), 60)) for _ in range(100)]
        for replica in (held := replicas(service)):
            replica.suspend()
        try:
            for caller in callers:
                caller.sendall(request % b"Authorization: Bearer right\r\n")
            assert service.http.get("/healthz").json() == {"status": "ok"}
            wait_until(lambda: len(select.select(callers, [], [], 0)[0]) >= 100 - 2 * 16, 30)
        finally:
            for replica in held:
                replica.resume()
        statuses = Counter(caller.recv(4096).split()[1] for caller in callers)
    assert statuses == {b"200": 2 * 16, b"503": 100 - 2 * 16} and refused() - before == 100 - 2 * 16


@pytest.mark.slow
def test_promotion_a_failed_one_a_killed_replica_and_a_rollback_under_load(service, requests, tuned, trained, tmp_path):
    old, new = sessionrank.load(trained), sessionrank.load(tuned)
    with writing_model_folder(tmp_path / "broken", {"task": "recommend", "model": {"name": "narm"}, "served": ""}):
        pass

    def promote(*words):
        result = cli("promote", *words, "--port", service.port)
        return result.stdout + result.stderr, service.http.post("/v1/recommend", json={"items": []}).json()["version"]

    with load_on(service, requests["recommend"]) as seen:
        assert promote(tuned.path, "--share=0.3", "--force")[1] == old.version
        tried = [service.http.post("/v1/recommend", json={"items": [], "session": n % 40}).json() for n in range(80)]
        assert tried[:40] == tried[40:] and 2 < sum(reply["version"] == new.version for reply in tried[:40]) < 24
        assert service.http.get("/v1/models").json()["models"][0]["trial"] == new.version
        assert promote(tuned.path)[1] == new.version
        said, version = promote(tmp_path / "broken")
        assert "failed to load, so the service is as it was" in said and version == new.version
        known = {sample.labels["replica"] for sample in samples(service, "sessionrank_queued")}
        killed_at = len(seen)
        replicas(service)[0].kill()
        started = wait_until(
            lambda: (
                time.sleep(0.5)
                or [s for s in samples(service, "sessionrank_queued") if s.labels["replica"] not in known]
            )
        )
        assert new.version in {sample.labels["version"] for sample in started}
        recovered_at = len(seen)
        assert promote("--rollback")[1] == old.version
    lost = [at for at, (_, response) in enumerate(seen) if not getattr(response, "is_success", False)]
    assert len(lost) <= 8 and all(killed_at <= at < recovered_at for at in lost)  # those that it held, at most
    seen = [pair for at, pair in enumerate(seen) if at not in lost]
    models = {model.version: model for model in (old, new)}
    for request, response in seen:
        assert_same(response.json(), models[response.json()["version"]].recommend(**request))
    assert {response.json()["version"] for _, response in seen} == set(models)
    assert set(models) <= {sample.labels["version"] for sample in samples(service, "sessionrank_requests_total")}


def test_http_gives_the_lists_of_predict_with_event_types_times_and_earlier_clicks(service, rich, tmp_path):
    assert "rich serves" in cli("promote", f"rich={rich.path}", "--port", service.port).stdout
    bodies = [request for request, _ in rich_shop.requests_of(rich_shop.events())][:100]
    sessionrank.predict(rich, write_lines(tmp_path / "in", bodies), tmp_path / "out")
    with ThreadPoolExecutor(8) as pool:
        responses = pool.map(lambda body: service.http.post("/v1/recommend", json=body | {"model": "rich"}), bodies)
    for response, predicted in zip(responses, read_lines(tmp_path / "out"), strict=True):
        assert_same(response.json(), predicted | {"model": "rich"})
    model, body = sessionrank.load(rich), {"item": "sku-7", "filter": {"price": {"gt": 9}}, "max_per": {"brand": 2}}
    assert_same(
        service.http.post("/v1/similar", json=body | {"model": "rich"}).json(),
        model.similar(**body) | {"model": "rich"},
    )
    refusal = service.http.post("/v1/similar", json={"item": "sku-7", "model": "rich", "filter": {"colour": "red"}})
    assert refusal.status_code == 422 and "'brand', 'price'" in refusal.json()["detail"]


def test_a_taken_port_and_an_open_host_without_a_key_are_refused(service, trained):
    assert "cannot listen" in cli("serve", trained.path, "--port", service.port).stderr
    assert "set SESSIONRANK_API_KEY, or --no-api-key" in cli("serve", trained.path, "--host", "0.0.0.0").stderr


def test_sigterm_answers_what_has_been_taken_and_leaves_nothing(service):
    heavy = {"query": "jaguar", "candidates": [{"id": n, "text": "a big cat " * 40} for n in range(1000)]}
    family = service.process.children(recursive=True)
    with ThreadPoolExecutor(4) as pool:
        service.process.send_signal(signal.SIGTERM)
        wait_until(lambda: service.http.get("/readyz").status_code == 503, 10)
        taken = [pool.submit(service.http.post, "/v1/search", json=heavy) for _ in range(2)]
    assert [len(task.result().raise_for_status().json()["items"]) for task in taken] == [1000] * 2
    assert service.process.wait(60) == 0
    assert not [process for process in family if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]
