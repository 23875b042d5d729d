"""A model that learns its test period, and the runs of the days that follow."""

import json
from collections import Counter

import pytest
import torch

import sessionrank
from sessionrank import Job, SessionRankError
from sessionrank.api.inheritance import inheriting_job
from sessionrank.artifacts.model_folder import ModelFolder, open_model_folder
from sessionrank.artifacts.tensors import load_tensors
from sessionrank.data.parts import LEARNT
from sessionrank.serving.vetting import objection
from support import SMALL, contents, write_log

START, MONDAY = 1_700_000_000, 1300


@pytest.fixture(scope="module")
def sessions(shop):
    """Only Monday's last sessions have the item `latest`."""
    return [[*session, "latest"] if MONDAY - 20 <= at < MONDAY else session for at, session in enumerate(shop)]


@pytest.fixture(scope="module")
def monday(run_job, sessions, tmp_path_factory):
    log = write_log(tmp_path_factory.mktemp("monday") / "log.csv", sessions[:MONDAY], START)
    return run_job(f"data.path={log}", *SMALL, "model.name=narm", "data.max_visitor_share=1", "rerank.from_knn=9")


@pytest.fixture(scope="module")
def tuesday(run_job, monday, sessions, tmp_path_factory):
    """Its export begins a hundred sessions too early."""
    log = write_log(
        tmp_path_factory.mktemp("tuesday") / "log.csv", sessions[MONDAY - 100 :], START + 3600 * (MONDAY - 100)
    )
    return run_job(f"data.path={log}", f"train.init_from={monday.path}")


def indexed(model):
    ids, index = model.vocabulary.ids.to_pylist(), model.recommender.index.sessions
    return [[ids[item] for item in index[row]] for row in range(len(index))]


def hit_rate(model, sessions):
    asked = [(session[:end], session[end]) for session in sessions for end in range(1, len(session))]
    return sum(target in model.recommend(prefix)["items"] for prefix, target in asked) / len(asked)


def test_the_figures_are_the_tested_models_and_the_served_one_has_learnt_more(monday, sessions):
    tested, served, test = sessionrank.load(monday.path / "tested"), sessionrank.load(monday), monday.metrics["test"]
    assert monday.metrics["tested_model"] == "tested" and "tested/" in repr(monday)
    assert "<code>tested/</code>" in (monday.path / "report.html").read_text()
    held_out = sessions[MONDAY - test["sessions"] : MONDAY]
    assert hit_rate(tested, held_out) == pytest.approx(test["systems"]["final"]["hr@20"])
    assert indexed(tested) + held_out == indexed(served) == sessions[:MONDAY]
    assert tested.recommend(["latest"])["fallback"] and "latest" in served.recommend(held_out[-1][:-1], k=50)["items"]
    tested.served = served.served = "first_stage"
    assert hit_rate(served, held_out) > hit_rate(tested, held_out) + 0.01


def test_the_served_model_refuses_to_be_judged_on_the_test_period(monday, sessions, tmp_path):
    late = write_log(tmp_path / "late.csv", sessions[MONDAY - 50 : MONDAY], START + 3600 * (MONDAY - 50))
    with pytest.raises(SessionRankError, match="overlaps the model's training period"):
        sessionrank.evaluate(monday, late, quiet=True)


def test_a_given_test_set_is_never_learnt(trained, shop):
    assert trained.metrics["tested_model"] == "model" and not (trained.path / "tested").exists()
    assert indexed(sessionrank.load(trained)) == shop[:1350]


def test_a_daily_run_takes_the_new_sessions_alone_and_keeps_all_the_others(monday, tuesday, sessions):
    model, skipped = sessionrank.load(tuesday), tuesday.metrics["data"]["logs"]["train"]["skipped"]
    assert skipped[LEARNT] == sum(map(len, sessions[MONDAY - 100 : MONDAY]))
    assert indexed(model) == sessions
    counts = dict(zip(model.vocabulary.ids.to_pylist(), model.vocabulary.counts, strict=True))
    assert counts == Counter(item for session in sessions for item in session)
    assert (tuesday.job.model, tuesday.job.rerank) == (monday.job.model, monday.job.rerank)
    assert contents(tuesday.path / "model")["elm.safetensors"] == contents(monday.path / "model")["elm.safetensors"]


def test_previous_is_the_earlier_model_on_the_same_sessions(monday, tuesday, sessions):
    stop = len(sessions)
    for part in (tuesday.metrics[name] for name in ("test", "validation")):
        held_out, stop = sessions[stop - part["sessions"] : stop], stop - part["sessions"]
        assert part["systems"]["previous"]["hr@20"] == pytest.approx(hit_rate(sessionrank.load(monday), held_out))


def test_promote_compares_a_daily_model_with_the_one_that_it_started_from(monday, tuesday):
    old, new = open_model_folder(monday.path), open_model_folder(tuesday.path)
    assert objection(new, old) is None
    card = new.manifest["validation"]
    worse = ModelFolder(new.path, new.manifest | {"validation": card | {"high": card["previous"]["score"] - 0.01}})
    assert "on the same sessions" in objection(worse, old)


def test_a_job_overrules_what_it_inherits_and_a_model_folder_names_no_path(monday):
    start = {"data": {"path": "/log.csv"}, "train": {"init_from": str(monday.path), "seed": 3}}
    for job in (start, Job(**start)):
        found = inheriting_job(job, ["model.dropout=0.1"])
        assert (found.model.name, found.model.dimension, found.model.dropout) == ("narm", 20, 0.1)
        assert (found.train.seed, found.train.batch_size, found.data.max_visitor_share) == (3, 128, 1)
    assert str(monday.job.data.path) not in json.dumps(open_model_folder(monday.path).manifest)


def test_without_a_clock_new_sessions_join_the_index_and_known_ones_do_not(run_job, shop, tmp_path):
    def run(sessions, *words):
        log = write_log(tmp_path / f"{len(sessions)}.csv", sessions, clock=False)
        return run_job(f"data.path={log}", "data.test_fraction=0", "data.validation_fraction=0", *words)

    start = f"train.init_from={run(shop[:60], 'model.name=fpmc', 'train.epochs=1').path}"
    assert indexed(sessionrank.load(run(shop[60:90], start))) == shop[:90]
    assert indexed(sessionrank.load(run(shop[20:90], start))) == shop[20:90]


def test_a_warm_start_keeps_the_weights_and_grows_the_vocabulary(trained, run_job, shop, tmp_path):
    today = write_log(tmp_path / "today.csv", [[*session, "new"] for session in shop[1400:]], 1_900_000_000)
    warm = [f"train.init_from={trained.path}", *SMALL, "train.learning_rate=1e-9"]
    run = run_job(f"data.path={today}", "data.test_fraction=0", *warm)
    before, after = (load_tensors(model.path / "model/weights.safetensors")[0] for model in (trained, run))
    ids = sessionrank.load(trained).vocabulary.ids.to_pylist()
    assert sessionrank.load(run).vocabulary.ids.to_pylist() == [*ids, "new"] and run.metrics["test"] is None
    torch.testing.assert_close(after | {"items.weight": after["items.weight"][:-1]}, before, atol=1e-5, rtol=0)


def test_a_warm_start_never_validates_or_tests_on_what_it_has_seen(trained, run_job, shop_files):
    warm = [f"data.path={shop_files[0]}", f"train.init_from={trained.path}", *SMALL, "train.epochs=1"]
    with pytest.raises(SessionRankError, match="was trained on this job's test period"):
        run_job(*warm)
    with pytest.raises(SessionRankError, match=r"do not fit this job's model: it has model\.dimension=20"):
        run_job(*warm, "model.dimension=40")
    assert run_job(*warm, "data.test_fraction=0").metrics["validation"] is None
