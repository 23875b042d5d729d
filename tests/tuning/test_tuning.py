"""Whole tuning jobs on a real Ray."""

import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sessionrank
from search.fixtures import TINY
from sessionrank import SessionRankError
from sessionrank.data.search.simulation import write_search_log
from support import SMALL, contents, write_log


def test_asha_stops_laggards_but_never_the_default_and_the_winner_is_served(tuned):
    trials, best = tuned.metrics["tune"]["trials"], tuned.metrics["tune"]["best"]
    default, completed = trials[0], [trial for trial in trials if trial["status"] == "completed"]
    assert len(trials) == 8 and default["status"] == "completed" and default["curve"][-1]["progress"] == 1
    assert default["config"] == {"train.learning_rate": 1e-4, "model.layers": 1}
    assert best["score"] == max(trial["score"] for trial in completed) > 1.5 * default["score"]
    assert min(trial["steps"] for trial in trials if trial["status"] == "stopped") < default["steps"] / 2
    assert max(epoch["score"] for epoch in tuned.metrics["training"]["history"]) == best["score"]
    model = sessionrank.load(tuned)
    assert model.recommender.elm and model.recommender.config.layers == best["config"]["model.layers"]
    assert [path.name for path in (tuned.path / "checkpoints").iterdir()] == [f"trial-{best['number']:04}"]
    assert len(list(tuned.path.glob("prepared/*/examples-*"))) == 2  # the training part's, and the refresh's


def test_tensorboard_reads_the_curves(tuned):
    for trial in tuned.metrics["tune"]["trials"]:
        events = EventAccumulator(str(tuned.path / f"tensorboard/trial-{trial['number']:04}")).Reload()
        read = [(event.step, event.value) for event in events.Scalars("validation/ndcg_20")]
        assert read == [(point["step"], pytest.approx(point["score"])) for point in trial["curve"]]


@pytest.mark.slow
def test_failed_trials_are_recorded_and_tuning_goes_on(run_job, shop_files):
    space = "tune.space={model.interests: {grid: [5, 3]}, model.init_std: {grid: [0.02, 1.0e+38]}}"
    run = run_job(f"data.path={shop_files[0]}", *SMALL, "model.similarity=dot", "rerank.name=none", space)
    default, diverged, *unbuildable = run.metrics["tune"]["trials"]
    assert default["status"] == "completed" and run.metrics["tune"]["best"]["number"] == 0
    assert diverged["status"] == "failed" and "diverged" in diverged["error"] and diverged["score"] is None
    assert len(unbuildable) == 2 and all("multiple of interests" in trial["error"] for trial in unbuildable)


@pytest.mark.slow
def test_elm_keys_share_one_first_stage_and_test_data_chooses_nothing(run_job, shop_files, tmp_path):
    other = write_log(tmp_path / "other.csv", [["sku-1", "new"], ["new", "sku-2", "sku-1"]], 1_800_000_000)
    words = [f"data.path={shop_files[0]}", *SMALL, "tune.space.rerank.ridge={grid: [1, 1.0e+7]}", "rerank.hidden=8"]
    first, second = (run_job(*words, f"data.test_path={test}") for test in (shop_files[1], other))
    scores = [[trial["score"] for trial in run.metrics["tune"]["trials"]] for run in (first, second)]
    assert scores[0] == scores[1] and len(set(scores[0])) == 3
    assert contents(first.path / "model") == contents(second.path / "model")
    assert first.metrics["validation"]["systems"]["two_stage"]["ndcg@20"] == max(scores[0])
    assert len(list(first.path.glob("checkpoints/**/train.safetensors"))) == 1


@pytest.mark.slow
def test_a_search_model_is_tuned_with_its_elm(run_job, tmp_path):
    write_search_log(tmp_path / "log.jsonl", 120, 0)
    space = "tune.space={model.history: {grid: [0]}, rerank.hidden: {grid: [4]}}"
    words = ["task=search", "model.name=cars", f"model.encoder={TINY}", "model.dimension=8", "train.epochs=1", space]
    run = run_job(f"data.path={tmp_path}/log.jsonl", *words, "tune.early_stopping=false")
    assert [trial["status"] for trial in run.metrics["tune"]["trials"]] == ["completed"] * 2
    manifest = json.loads((run.path / "model/model.json").read_text())
    assert manifest["model"]["history"] == run.metrics["tune"]["best"]["config"]["model.history"]


def test_feature_lists_try_their_own_space(run_job, lists_file, tmp_path):
    run = run_job("task=rerank", f"data.path={lists_file}", "tune.trials=3", out=tmp_path / "run")
    assert run.metrics["validation"]["systems"]["two_stage"]["ndcg@10"] == pytest.approx(
        run.metrics["tune"]["best"]["score"]
    )
    with pytest.raises(SessionRankError, match=r"tune\.trials is 3 there"):
        run_job("task=rerank", f"data.path={lists_file}", out=tmp_path / "run")
