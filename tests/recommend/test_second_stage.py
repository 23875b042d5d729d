import numpy as np

import sessionrank
from sessionrank.data.prepared import PreparedClicks
from sessionrank.tasks.recommend.held_out import held_out
from sessionrank.tasks.recommend.second_stage import fitting_and_judging
from support import contents, write_log


def test_the_re_ranker_is_on_by_default_and_beats_its_first_stage(trained):
    systems = trained.metrics["test"]["systems"]
    assert trained.metrics["served"] == sessionrank.load(trained).served == "two_stage"
    assert systems["final"] == systems["two_stage"]
    assert systems["final"]["mrr@20"] > max(
        systems[name]["mrr@20"] for name in ("first_stage", "session_knn", "repeat")
    )


def test_it_is_judged_on_sessions_that_it_was_not_fitted_on(trained):
    pieces = held_out(PreparedClicks(next((trained.path / "prepared").iterdir())), "validation")
    fitting, judging = fitting_and_judging(pieces)
    for whole, first, second in zip(pieces, fitting, judging, strict=True):
        assert sorted([*first.rows, *second.rows]) == whole.rows.tolist()
    assert trained.metrics["validation"]["sessions"] == sum(len(piece.rows) for piece in judging)


def test_a_baseline_is_served_when_it_does_better(shared_ray, tmp_path, capsys):
    """Every click repeats the last, and a shortlist of one popular item cannot follow that."""
    log = write_log(tmp_path / "log.csv", [[item] * 3 for item in np.random.default_rng(0).integers(40, size=1000)])
    crippled = ["model.name=popularity", "rerank={from_model: 1, from_knn: 0, from_session: 0, from_walks: 0}"]
    run = sessionrank.run(None, tmp_path / "run", [f"data.path={log}", *crippled])
    assert run.metrics["served"] == "repeat" and "repeat is served: its validation" in repr(run)
    assert run.metrics["test"]["systems"]["final"]["mrr@20"] == 1
    assert sessionrank.load(run).recommend(["17"], k=1)["items"] == ["17"]


def test_a_warm_start_with_nothing_to_validate_on_keeps_the_re_ranker(trained, run_job, shop_files):
    words = [f"data.path={shop_files[1]}", "data.test_fraction=0", "data.validation_fraction=0", "model.dimension=20"]
    run = run_job(*words, "train.epochs=1", f"train.init_from={trained.path}")
    assert run.metrics["served"] == "two_stage"
    assert contents(run.path / "model")["elm.safetensors"] == contents(trained.path / "model")["elm.safetensors"]
