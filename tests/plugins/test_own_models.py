"""Models from a package and from a file go through every command, with no change to the source."""

import json
import os
import shutil
import signal
import subprocess
import sys

import httpx
import pytest

import sessionrank
from search.fixtures import TINY, request, sessions
from sessionrank import SessionRankError
from sessionrank.artifacts.model_folder import writing_model_folder
from support import COMMAND, ROOT, SMALL, assert_same, cli, free_port, write_lines, write_log


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The variables of a process for which the example is installed as a package of its own."""
    folder = tmp_path_factory.mktemp("package")
    source = shutil.copytree(ROOT / "examples/decay", folder / "source")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-build-isolation",
        "--target",
        folder / "site",
        source,
    ]
    subprocess.run(pip, check=True)
    shutil.copy(source / "test_decay.py", folder)
    shutil.rmtree(source)
    return {"env": os.environ | {"PYTHONPATH": str(folder / "site")}, "cwd": folder}


def run_decay(installed, shop, name, *words):
    log = write_log(installed["cwd"] / "log.csv", shop[:500])
    words = [f"data.path={log}", "model.name=decay", *SMALL, "train.refresh=false", "rerank.name=none", *words]
    done = cli("run", *words, "--out", name, **installed)
    assert done.returncode == 0, done.stderr
    return installed["cwd"] / name


@pytest.fixture(scope="module")
def decay(installed, shop):
    return run_decay(installed, shop, "run")


@pytest.fixture(scope="module")
def mlp(run_job, lists_file):
    sessionrank.register(ROOT / "examples/mlp.py")
    words = ["task=rerank", f"data.path={lists_file}", "model.name=mlp", "train.epochs=3"]
    return run_job(*words, "tune.space.model.hidden={grid: [8]}", "tune.early_stopping=false")


def test_its_author_runs_the_contract_tests(installed):
    said = subprocess.check_output([sys.executable, "-m", "pytest", "-q", "test_decay.py"], text=True, **installed)
    assert "5 passed" in said


@pytest.mark.slow
def test_the_package_is_tuned_on_two_workers_and_compared(installed, shop):
    decay = run_decay(installed, shop, "tuned", "train.workers=2", "tune.trials=2", "tune.early_stopping=false")
    metrics = json.loads((decay / "metrics.json").read_text())
    trials, systems = metrics["tune"]["trials"], metrics["test"]["systems"]
    assert metrics["training"]["workers"] == 2 and [trial["status"] for trial in trials] == ["completed"] * 2
    assert len({trial["config"]["model.half_life"] for trial in trials}) == 2
    assert systems["first_stage"]["hr@20"] > 1.3 * systems["popularity"]["hr@20"]
    assert sessionrank.compare([decay, decay])[-1]["difference"] == 0


def test_a_list_network_from_a_file_is_tuned(mlp):
    assert [trial["status"] for trial in mlp.metrics["tune"]["trials"]] == ["completed"] * 2
    assert (
        mlp.metrics["test"]["systems"]["first_stage"]["ndcg@10"] > 0.8 and len(mlp.metrics["training"]["history"]) == 3
    )


@pytest.mark.slow
def test_a_search_network_from_a_file_learns(run_job, logs):
    sessionrank.register(ROOT / "examples/bag_of_words.py")
    words = [
        "task=search",
        f"data.path={logs[0]}",
        "model.name=bag-of-words",
        f"model.encoder={TINY}",
        "train.epochs=2",
    ]
    run = run_job(*words, "rerank.name=none")
    systems = run.metrics["test"]["systems"]
    assert systems["first_stage"]["ndcg@10"] > systems["bm25"]["ndcg@10"]
    assert len(sessionrank.load(run).search(**request(sessions(1)[0]))["items"]) == 4


@pytest.mark.slow
def test_both_kinds_answer_over_http(decay, mlp, installed):
    asked, port = write_lines(installed["cwd"] / "asked", [{"items": ["sku-1", "sku-7"]}]), free_port()
    assert cli("predict", decay, asked, "--out", "replies", **installed).returncode == 0
    words = [decay, mlp.path, "--plugin", ROOT / "examples/mlp.py", "--port", str(port), "--replicas=1"]
    with subprocess.Popen([*COMMAND, "serve", *words], stderr=subprocess.PIPE, text=True, **installed) as server:
        try:
            assert any(line.startswith("Serving") for line in server.stderr)
            http = httpx.Client(base_url=f"http://127.0.0.1:{port}/v1", trust_env=False)
            expected = json.loads((installed["cwd"] / "replies").read_text())
            assert_same(http.post("recommend", content=asked.read_text()).json(), expected)
            rows = [{"id": n, "features": [n - 2, 0]} for n in range(5)]
            assert_same(http.post("rerank", json={"candidates": rows}).json(), sessionrank.load(mlp).rerank(rows))
        finally:
            server.send_signal(signal.SIGINT)


def test_without_the_plug_in_the_error_names_what_to_get(decay, mlp, tmp_path):
    assert "install the package sessionrank-decay" in cli("serve", decay).stderr
    assert (
        "give --plugin mlp.py"
        in cli("predict", mlp.path, write_lines(tmp_path / "in", []), "--out", tmp_path / "o").stderr
    )


def test_a_model_folder_never_causes_an_import(tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    for number, name in enumerate(("trap", "trap:Config", str(tmp_path / "trap.py"))):
        manifest = {"task": "recommend", "model": {"name": name}, "served": "first_stage", "plugin": name}
        with writing_model_folder(tmp_path / str(number), manifest) as draft:
            shutil.copy(tmp_path / "trap.py", draft)
        with pytest.raises(SessionRankError, match="there is no model"):
            sessionrank.load(tmp_path / str(number))
    assert not (tmp_path / "sprung").exists()


def test_a_changed_file_does_not_resume_the_old_ones_run(mlp, tmp_path):
    (changed := tmp_path / "mlp.py").write_text((ROOT / "examples/mlp.py").read_text().replace("GELU", "Tanh"))
    sessionrank.register(changed)
    try:
        with pytest.raises(SessionRankError, match=r"model\.code has changed"):
            sessionrank.run(mlp.path / "job.yaml", mlp.path)
    finally:
        sessionrank.register(ROOT / "examples/mlp.py")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import absent_library", "cannot be loaded: ModuleNotFoundError"),
        ("x = 1", "defines no config with a `name`"),
        ("from sessionrank_models.recommend.sequential import *\nclass Mine(NarmConfig): ...", "takes the name"),
        ("from sessionrank_models.recommend.network import *\nclass Mine(NetworkConfig): name: str = 'm'", "`network`"),
    ],
)
def test_a_faulty_file_is_named(source, message, tmp_path):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(SessionRankError, match=message):
        sessionrank.register(tmp_path / "mine.py")
