from pathlib import Path

import pytest
import yaml

from sessionrank import Job, SessionRankError
from sessionrank.config.job import load_job
from support import ROOT


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model.layer=2", "unknown key model.layer; did you mean model.layers?"),
        ("trian.epochs=2", "unknown key trian; did you mean train?"),
        ("epochs=2", "unknown key epochs; did you mean train.epochs?"),
        ("data.columns.sesion=a", "did you mean data.columns.session?"),
        ("model.name=mhgnn", "there is no model 'mhgnn'; did you mean mhgnn-li?"),
        ("model=popularity", "model='popularity': should be a section"),
        ("train.epochs=-1", "train.epochs='-1': should be greater than or equal to 0, or should be 'auto'"),
        ("train.learning_rate=.nan", "train.learning_rate='nan'"),
        ("model.dimension=64", "model: dimension (64) must be a multiple of interests (5)"),
        ("data.test_fraction=0.95", "leave nothing to train on"),
        ("task=guess", "task='guess': should be 'recommend'"),
        ("data.path=", "data.path"),
        ("data.path=gs://bucket/log.csv", "must be local or s3://"),
        ("train.epochs", "not of the form key=value"),
    ],
)
def test_a_fault_is_one_line_that_names_the_key(word, message):
    with pytest.raises(SessionRankError) as error:
        load_job(None, ["data.path=log.csv", word])
    assert message in str(error.value) and "\n" not in str(error.value)


def test_the_log_is_the_one_required_key():
    with pytest.raises(SessionRankError, match=r"data\.path is required"):
        load_job(None)


def test_paths_are_relative_to_the_file_or_to_the_current_folder(tmp_path):
    (tmp_path / "job.yaml").write_text("data: {path: a.csv, test_path: b.csv}\nmodel: {interest_weight: 1e-3}")
    job = load_job(tmp_path / "job.yaml", ["data.test_path=007", "data.time_format=%d/%m/%Y", "model.layers=2"])
    assert (job.data.path, job.data.test_path) == (str(tmp_path / "a.csv"), str(Path.cwd() / "007"))
    assert (job.data.time_format, job.model.layers, job.model.interest_weight) == ("%d/%m/%Y", 2, 1e-3)


@pytest.mark.parametrize(
    "text", ["a: [", "train: {seed: 1}\ntrain: {epochs: 1}", "session,item\n1,2", "- 1", "[" * 5000, "\udcff"]
)
def test_a_file_that_is_no_job_is_refused(text, tmp_path):
    (tmp_path / "job.yaml").write_text(text, errors="surrogateescape")
    with pytest.raises(SessionRankError, match=r"job\.yaml is not"):
        load_job(tmp_path / "job.yaml")


def test_text_in_a_job_is_never_expanded(tmp_path):
    (tmp_path / "job.yaml").write_text("data: {path: a.csv, columns: {item: '${oc.env:HOME}'}}")
    assert load_job(tmp_path / "job.yaml").data.columns.item == "${oc.env:HOME}"


def test_a_path_a_dict_and_a_typed_job_are_the_same_job(tmp_path):
    typed = load_job(Job(data={"path": "a.csv"}, model={"name": "session_knn", "neighbours": 7}))
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(typed.model_dump(mode="json")))
    assert typed == load_job(tmp_path / "job.yaml") == load_job(typed.model_dump())
    assert typed.model.neighbours == 7


@pytest.mark.parametrize("file", sorted((ROOT / "jobs").glob("*.yaml")), ids=lambda file: file.name)
def test_shipped_jobs_are_valid(file):
    assert load_job(file, ["data.path=/data"]).data.path == "/data"
