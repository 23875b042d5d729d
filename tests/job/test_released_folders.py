"""Folders that a release wrote, from simulated logs, open in this code and give the replies that they gave then."""

import json
import shutil
import tarfile

import pytest

import sessionrank
from sessionrank import SessionRankError
from support import ROOT, assert_same, read_lines


@pytest.fixture(scope="module", params=sorted((ROOT / "tests/released").glob("*.tar.xz")), ids=lambda path: path.name)
def released(request, tmp_path_factory):
    with tarfile.open(request.param) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("released"), filter="data")
    return folder


def words_of(released, task):
    words = [*json.loads((released / task / "words.json").read_text()), "data.path={folder}/log"]
    return [word.format(folder=released / task) for word in words]


@pytest.mark.parametrize("task", ["recommend", "search", "rerank"])
def test_its_model_ranks_as_it_did_and_its_run_is_finished(released, task):
    folder = released / task
    sessionrank.predict(folder / "run", folder / "requests", folder / "now")
    for now, then in zip(read_lines(folder / "now"), read_lines(folder / "replies"), strict=True):
        assert_same(now, then)
    metrics = json.loads((folder / "run/metrics.json").read_text())
    assert sessionrank.run(None, folder / "run", words_of(released, task)).metrics == metrics
    assert f"{metrics['test']['examples']} examples" in (folder / "run/report.html").read_text()
    assert sessionrank.compare([folder / "run"] * 2)[-1]["difference"] == 0
    with pytest.raises(SessionRankError, match="holds another job"):
        sessionrank.run(None, folder / "run", [*words_of(released, task), "tune.space.rerank.ridge={grid: [1]}"])


def test_an_unfinished_run_resumes(released, run_job, tmp_path):
    out = shutil.copytree(released / "recommend/run", tmp_path / "run")
    then = json.loads((out / "metrics.json").read_text())
    shutil.rmtree(out / "model")
    for name in ("metrics.json", "checkpoints/refresh.json", "checkpoints/refresh.safetensors"):
        (out / name).unlink()
    now = run_job(*words_of(released, "recommend"), out=out).metrics
    assert now["training"] | then["training"] == now["training"] and now["validation"] == then["validation"]
    assert sessionrank.compare([released / "recommend/run", out])[-1]["difference"] == pytest.approx(0, abs=0.03)
