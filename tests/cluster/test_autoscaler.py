"""Jobs under Ray's real autoscaler, on a head with no CPU and at most two workers. The tests run in order."""

import json
import re
import shlex
import shutil
import subprocess
import time

import pytest
import yaml

from cluster.autoscaler import Autoscaled
from cluster.network import TOKEN, own_folder
from support import COMMAND, ROOT, SHARED, SMALL, wait_until, write_log

RAY_JOB, RAY_SERVICE = (yaml.safe_load((ROOT / f"deploy/{name}.yaml").read_text()) for name in ("rayjob", "rayservice"))
REQUEST = ["http://127.0.0.1:8000/v1/recommend", "--data", '{"items": ["sku-1", "sku-7"]}']


@pytest.fixture(scope="module")
def cluster(shop):
    """Its nodes have the RayService's Secret. They share an address, so they cannot each run HAProxy."""
    (container,) = RAY_SERVICE["spec"]["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]["containers"]
    variables = {variable["name"]: "from-the-secret" for variable in container["env"] if "valueFrom" in variable}
    with own_folder() as folder, Autoscaled(folder, 0, {"CPU": 1}, 2, variables) as host:
        write_log(folder / "log.csv", shop[:500])
        yield host


def submit(cluster, name, *words, **options):
    return cluster.cli("submit", *words, "--out", name, "--shared", "--wait", **options)


def metrics_of(cluster, name):
    return json.loads((cluster.folder / name / "metrics.json").read_text())


def nodes_of(cluster, name):
    return {actor["node_id"] for actor in cluster.state("actors") if name in actor["class_name"]} - {None}


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("train.workers=3", "needs 3 CPUs, and the cluster may grow to 2"),
        ("train.device=gpu", "needs a GPU, and no node type of the cluster has one"),
    ],
)
def test_what_the_cluster_can_never_hold_is_refused_before_a_node_starts(cluster, word, cause):
    code, output = submit(cluster, "refused", "data.path=log.csv", word, check=False)
    assert code == 1 and cause in output and "Waiting" not in output and "Traceback" not in output
    assert not cluster.workers() and not (cluster.folder / "refused").exists()


def test_a_second_ray_up_leaves_the_head_running(cluster):
    before = cluster.state("nodes")
    cluster.up()
    assert cluster.state("nodes") == before


@pytest.mark.slow
def test_two_workers_are_started_and_a_killed_one_is_replaced(cluster):
    real = SHARED / "click-logs/yoochoose-100k.tsv"
    words = [f"data.path={real}", "train.epochs=10"] if real.exists() else ["data.path=log.csv", "train.epochs=100"]
    words += ["train.workers=2", "train.wait_minutes=2", "train.checkpoint_seconds=1", "train.patience=100"]
    words += [
        "model.dimension=20",
        "model.negatives=128",
        "train.batch_size=1024",
        "train.refresh=false",
        "rerank.name=none",
    ]
    command = [*COMMAND, "submit", ROOT / "jobs/fast.yaml", *words, "--out", "two", "--shared", "--wait"]
    with cluster.start(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        wait_until(lambda: (cluster.folder / "two/checkpoints/train.state.safetensors").exists() or job.poll(), 300)
        first = nodes_of(cluster, "RayTrainWorker")
        assert len(first) == 2 and first <= cluster.workers()
        cluster.kill_node(doomed := min(first))
        log = job.communicate(timeout=600)[0]
    assert job.returncode == 0 and "Waiting for nodes" in log and "Training goes on from its checkpoint" in log, log
    assert (
        "Traceback" not in log and doomed in cluster.workers("DEAD") and len(nodes_of(cluster, "RayTrainWorker")) == 3
    )
    metrics = metrics_of(cluster, "two")
    systems = metrics["test"]["systems"]
    assert metrics["training"]["workers"] == 2 and systems["final"]["hr@20"] > 2 * systems["popularity"]["hr@20"]
    cluster.await_idle()
    assert {group["state"] for group in cluster.state("placement_groups")} == {"REMOVED"}


@pytest.mark.slow
def test_the_rayjobs_entry_point_spreads_eight_trials_over_new_nodes(cluster):
    """As under KubeRay, the job finds its cluster in RAY_ADDRESS, and cannot read its limits."""
    line = RAY_JOB["spec"]["entrypoint"].replace("/opt/sessionrank", str(ROOT)).replace("s3://BUCKET/clicks", "log.csv")
    words = [
        *shlex.split(line.replace("s3://BUCKET/", "")),
        *SMALL,
        "tune.trials=8",
        "train.workers=1",
        "train.refresh=false",
        "rerank.name=none",
    ]
    earlier = cluster.workers("DEAD")
    cluster.run(*words, environment={"RAY_ADDRESS": "127.0.0.1:6379", "HOME": str(cluster.folder)})
    trials, nodes = metrics_of(cluster, "runs/a")["tune"]["trials"], nodes_of(cluster, "ImplicitFunc")
    assert len(trials) == 8 and {trial["status"] for trial in trials} <= {"completed", "stopped"}
    assert len(nodes) == 2 and not nodes & earlier


@pytest.mark.slow
def test_evaluate_joins_the_cluster(cluster, shop):
    write_log(cluster.folder / "later.csv", shop[500:550], 1_800_000_000)
    said = cluster.cli("evaluate", "runs/a", "later.csv", "--out", "later", environment={"RAY_ADDRESS": "auto"})
    assert "Joining the cluster" in said and metrics_of(cluster, "later")["test"]["sessions"] == 50


@pytest.mark.slow
def test_where_the_limit_cannot_be_read_the_wait_has_a_deadline_and_keeps_the_prepared_data(cluster):
    words = [
        "run",
        "data.path=log.csv",
        "model.name=fpmc",
        "train.workers=3",
        "train.wait_minutes=0.15",
        "--out",
        "late",
    ]
    hidden = {"RAY_ADDRESS": "auto", "HOME": str(cluster.folder)}
    code, output = cluster.cli(*words, environment=hidden, check=False)
    assert code == 1 and re.search(r"Waiting for nodes: \d of 3 CPUs, 0 of at most 9 s", output), output
    assert "needs 3 CPUs, and after train.wait_minutes=0.15" in output and "Ray's logs are in" in output
    assert list(cluster.folder.glob("late/prepared/*/summary.json"))
    cluster.await_idle()
    assert {group["state"] for group in cluster.state("placement_groups")} == {"REMOVED"}


@pytest.mark.slow
def test_serve_gets_its_nodes_and_so_does_the_rayservices_config(cluster):
    key = {"SESSIONRANK_API_KEY": "given"}
    cluster.await_idle()
    said = cluster.cli("serve", "runs/a", "--address", "auto", "--host", "0.0.0.0", environment=key)
    assert "Waiting for nodes" in said and nodes_of(cluster, "ServeReplica") == cluster.workers() != set()
    served = json.loads(cluster.get(*REQUEST, "--oauth2-bearer", "given")[1])
    cluster.run("serve", "shutdown", "--yes")

    config = RAY_SERVICE["spec"]["serveConfigV2"].replace("s3://BUCKET", str(cluster.folder))
    put = ["-X", "PUT", "-H", "Content-Type: application/json", "--data", json.dumps(yaml.safe_load(config))]
    assert cluster.get("http://127.0.0.1:8265/api/serve/applications/", "--oauth2-bearer", TOKEN, *put)[0] == 0
    wait_until(lambda: time.sleep(0.5) or cluster.get(*REQUEST, "--oauth2-bearer", "from-the-secret")[0] == 0)
    assert json.loads(cluster.get(*REQUEST, "--oauth2-bearer", "from-the-secret")[1]) == served | {"model": "shop"}
    assert "API key" in cluster.get(*REQUEST)[1]
    (workers,) = RAY_SERVICE["spec"]["rayClusterConfig"]["workerGroupSpecs"]
    for name in ("livenessProbe", "readinessProbe"):
        probe = workers["template"]["spec"]["containers"][0][name]["httpGet"]
        assert cluster.get(f"http://127.0.0.1:{probe['port']}{probe['path']}")[0] == 0
    cluster.run("serve", "shutdown", "--yes")
    cluster.await_idle()
    cluster.kill()


@pytest.mark.slow
def test_auto_starts_the_gpu_workers_and_never_trains_on_the_head(shop):
    """The model is a package that only the submitting side can import."""
    with own_folder() as folder, Autoscaled(folder, 1, {"CPU": 1, "GPU": 1}, 2) as cluster:
        words = [f"data.path={write_log(folder / 'log.csv', shop[:300])}", *SMALL, "rerank.name=none"]
        words += [
            f"data.cache={folder}/cache",
            "train.batch_size=512",
            "train.refresh=false",
            "model.name=decay",
            "--plugin",
            "decay",
        ]
        (package := folder / "mine/decay").mkdir(parents=True)
        shutil.copy(ROOT / "examples/decay/decay.py", package / "__init__.py")
        mine = {"environment": {"PYTHONPATH": str(package.parent)}}
        log = submit(cluster, "auto", *words, **mine)
        nodes = nodes_of(cluster, "RayTrainWorker")
        assert len(nodes) == 2 and nodes <= cluster.workers() | cluster.workers("DEAD")
        assert metrics_of(cluster, "auto")["training"]["workers"] == 2
        if metrics_of(cluster, "auto")["training"]["device"] == "cpu":  # the label stood for no GPU
            assert "found no usable GPU" in log
            code, log = submit(cluster, "gpu", *words, "train.device=gpu", "train.workers=1", check=False, **mine)
            assert code == 1 and "finds no usable GPU" in log and not list(folder.glob("gpu/**/*.safetensors"))
