"""A head and two workers that share nothing but a bucket. The tests run in order, on one cluster."""

import json
import shutil
import time

import pytest

from cluster.network import DASHBOARD, HEAD, SECRET, TOKEN
from search.fixtures import TINY
from sessionrank.data.search.simulation import write_search_log
from sessionrank.tasks.search.encoders import fetch_encoder
from support import ROOT, SMALL, wait_until, write_log

AT = ["--address", DASHBOARD]


@pytest.fixture(scope="module")
def cluster(laptop, shop):
    """So far only the head."""
    header, *rows = write_log(laptop.folder / "log.csv", shop).read_text().splitlines()
    (laptop.folder / "logs").mkdir()
    for number in range(4):
        (laptop.folder / f"logs/{number}.csv").write_text("\n".join([header, *rows[number::4]]))
    laptop.add_node()
    return laptop


def submit(cluster, name, *words):
    return cluster.cli("submit", *words, "--out", f"s3://runs/{name}", *AT).split()[-1]


def log_of(cluster, job):
    return cluster.get(f"{DASHBOARD}/api/jobs/{job}/logs", "--oauth2-bearer", TOKEN)[1]


def await_file(cluster, job, key):
    def appeared():
        assert '"status": "FAILED"' not in cluster.get(f"{DASHBOARD}/api/jobs/{job}", "--oauth2-bearer", TOKEN)[1], (
            log_of(cluster, job)
        )
        return cluster.has(key) or time.sleep(0.6)

    wait_until(appeared, 400)


def metrics_of(cluster, name):
    code = f"from sessionrank.storage import path_of; print(path_of('s3://runs/{name}/metrics.json').read_text())"
    return json.loads(cluster.python(code))


@pytest.mark.slow
def test_a_job_waits_for_its_workers_and_outlasts_a_lost_node_and_an_outage(cluster):
    words = [
        "data.path=logs",
        *SMALL,
        "train.epochs=6",
        "train.patience=6",
        "train.workers=2",
        "train.checkpoint_seconds=0",
    ]
    job = submit(cluster, "clicks", *words)
    wait_until(lambda: time.sleep(0.5) or "Waiting for nodes: 0 of 1 CPU" in log_of(cluster, job))
    _, doomed = cluster.add_node(), cluster.add_node()
    await_file(cluster, job, "clicks/checkpoints/train.safetensors")
    doomed.kill()
    assert not cluster.has("clicks/checkpoints/train.json")
    cluster.add_node()
    await_file(cluster, job, "clicks/checkpoints/train.json")
    cluster.stop_s3()
    time.sleep(10)
    cluster.start_s3()
    code, log = cluster.cli("logs", job, "--follow", *AT, check=False)
    assert "Training goes on from its checkpoint" in log and "Traceback" not in log and SECRET not in log
    if code:
        assert "error: " in log and "S3" in log
        cluster.cli("submit", *words, "--out", "s3://runs/clicks", "--wait", *AT)
    metrics = metrics_of(cluster, "clicks")
    assert (metrics["training"]["workers"], len(metrics["training"]["history"])) == (2, 6)
    assert metrics["test"]["systems"]["first_stage"]["hr@20"] > 2 * metrics["test"]["systems"]["popularity"]["hr@20"]
    assert "SUCCEEDED  s3://runs/clicks" in cluster.cli("status", "s3://runs/clicks", *AT)
    for file in (cluster.folder / "store/runs").rglob("*"):
        assert file.is_dir() or not any(word.encode() in file.read_bytes() for word in (SECRET, TOKEN))


@pytest.mark.slow
def test_coca_trains_across_the_workers(cluster):
    write_search_log(cluster.folder / "searches.jsonl", 150, 0)
    fetch_encoder(TINY, cluster.folder / "encoder")
    shutil.copy(ROOT / "jobs/search-demo.yaml", cluster.folder)
    words = [
        "data.path=searches.jsonl",
        "model.encoder=encoder",
        "train.workers=2",
        "train.epochs=1",
        "rerank.name=none",
    ]
    cluster.cli("submit", "search-demo.yaml", *words, "--out", "s3://runs/coca", "--wait", *AT)
    metrics = metrics_of(cluster, "coca")
    assert metrics["training"]["workers"] == 2 and metrics["training"]["step"] > 0 and metrics["test"]["examples"] > 0


@pytest.mark.slow
def test_tuning_is_stopped_and_resumed_and_its_winner_is_served_from_s3(cluster):
    """The model is a file that only the laptop has."""
    mine = ["--plugin", shutil.copy(ROOT / "examples/decay/decay.py", cluster.folder)]
    words = ["data.path=logs", *SMALL, "model.name=decay", "tune.trials=8", *mine]
    job = submit(cluster, "tuned", *words)
    await_file(cluster, job, "tuned/tensorboard/*/*")
    assert "STOPPED" in cluster.cli("stop", job, *AT)
    cluster.cli("submit", *words, "--out", "s3://runs/tuned", "--wait", *AT)
    assert len(metrics_of(cluster, "tuned")["tune"]["trials"]) == 8
    _, tasks = cluster.get(f"{DASHBOARD}/api/v0/tasks?limit=10000", "--oauth2-bearer", TOKEN)
    reading = [task for task in json.loads(tasks)["data"]["result"]["result"] if task["name"].startswith("Map")]
    assert len({task["node_id"] for task in reading} - {None}) >= 2

    serve = ["serve", "shop=s3://runs/tuned", "--host", "0.0.0.0", *AT, *mine]
    assert "SESSIONRANK_API_KEY" in cluster.cli(*serve, check=False)[1]
    cluster.cli(*serve, environment={"SESSIONRANK_API_KEY": "open-sesame"})
    request = [f"http://{HEAD}:8000/v1/recommend", "--data", '{"items": ["sku-1", "sku-7"]}']
    served = json.loads(cluster.get(*request, "--oauth2-bearer", "open-sesame")[1])
    code = "import json, sessionrank as s; s.register('decay.py'); model = s.load('s3://runs/tuned'); "
    code += "print(json.dumps(model.recommend(['sku-1', 'sku-7'])))"
    expected = json.loads(cluster.python(code))
    assert (served["items"], served["version"]) == (expected["items"], expected["version"])
    assert "API key" in cluster.get(*request)[1]
    assert "open-sesame" not in cluster.get(f"{DASHBOARD}/api/jobs/", "--oauth2-bearer", TOKEN)[1]
    promoted = cluster.cli("promote", "s3://runs/clicks", "--force", *AT)
    version = json.loads(cluster.get(*request, "--oauth2-bearer", "open-sesame")[1])["version"]
    assert version != served["version"] and f"shop serves version {version}" in promoted
    assert f"As last promoted, shop serves version {version}" in cluster.cli(
        *serve, environment={"SESSIONRANK_API_KEY": "open-sesame"}
    )
    assert json.loads(cluster.get(*request, "--oauth2-bearer", "open-sesame")[1])["version"] == version


@pytest.mark.parametrize(
    ("words", "environment", "cause"),
    [
        (["--out", "s3://runs/a", "--address", f"http://{HEAD}:8266"], {}, "no Ray dashboard answers"),
        (["--out", "s3://runs/a", *AT], {"RAY_AUTH_TOKEN": "wrong"}, "refuses this token"),
        (["--out", "s3://absent/a", *AT], {}, "bucket does not exist"),
        (["--out", "here", *AT], {}, "the cluster cannot see"),
    ],
)
def test_a_wrong_address_token_or_bucket_is_named(cluster, words, environment, cause):
    code, output = cluster.cli("submit", "data.path=log.csv", *words, environment=environment, check=False)
    assert code == 1 and cause in output and len(output.splitlines()) == 1
