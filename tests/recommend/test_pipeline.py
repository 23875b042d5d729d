"""Whole jobs on a real Ray."""

import shutil
from collections import Counter

import ir_measures
import pytest

import sessionrank
from sessionrank import SessionRankError
from sessionrank.data import splitting
from sessionrank.data.prepared import PreparedClicks
from sessionrank.storage import read_table
from sessionrank_models.recommend.recommender import BASELINES
from sessionrank_models.registry import built_in
from support import SHARED, SMALL, contents, needs_data, random_sessions, write_log

POPULAR = ["model.name=popularity", "rerank.name=none"]


def parts(run):
    prepared = PreparedClicks(next((run.path / "prepared").iterdir()))
    return {
        part: [row for shard in prepared.shards(part) for row in prepared.sessions(shard)["items"].to_pylist()]
        for part in ("train", "validation", "test")
    }


def test_the_model_learns_and_every_figure_stands_beside_the_baselines(trained, shop):
    test = trained.metrics["test"]
    assert test["examples"] == sum(len(session) - 1 for session in shop[1350:])
    assert test["examples"] == test["slices"]["short"]["examples"] + test["slices"]["long"]["examples"]
    assert test["slices"]["long"]["examples"] == sum(max(len(session) - 6, 0) for session in shop[1350:])
    assert test["systems"]["first_stage"]["hr@20"] > 2 * test["systems"]["popularity"]["hr@20"]
    assert test["systems"]["popularity"]["coverage@20"] == 20 / trained.metrics["data"]["items"]
    for part in (test, trained.metrics["validation"]):
        assert set(part["systems"]) >= {"final", "first_stage", "popularity", "repeat", "session_knn"}
        for system, intervals in part["intervals"].items():
            assert all(low < part["systems"][system][name] < high for name, (low, high) in intervals.items())
    assert trained.metrics["timing"]["train_examples_per_second"] > 0


def test_what_is_measured_is_what_is_served(trained, shop):
    model, qrels, run = sessionrank.load(trained), {}, {}
    for number, session in enumerate(shop[1350:]):
        for end in range(1, len(session)):
            reply = model.recommend(session[:end])
            qrels[f"{number}-{end}"] = {session[end]: 1}
            run[f"{number}-{end}"] = {item: float(-place) for place, item in enumerate(reply["items"])}
    measures = {"hr@20": ir_measures.Success @ 20, "mrr@10": ir_measures.RR @ 10, "ndcg@5": ir_measures.nDCG @ 5}
    expected = ir_measures.calc_aggregate(measures.values(), qrels, run)
    for name, measure in measures.items():
        assert trained.metrics["test"]["systems"]["final"][name] == pytest.approx(expected[measure], abs=1e-3)


def test_evaluate_repeats_the_figures_of_the_run(trained, shop_files, tmp_path):
    metrics = sessionrank.evaluate(trained, shop_files[1], tmp_path, quiet=True)
    assert metrics["test"] == trained.metrics["test"]
    assert (tmp_path / "metrics.json").exists()
    with pytest.raises(SessionRankError, match="holds the result of a run"):
        sessionrank.evaluate(trained, shop_files[1], trained.path, quiet=True)


@pytest.mark.parametrize("clock", [True, False])
def test_evaluate_refuses_data_that_the_model_has_seen(clock, trained, shop, tmp_path):
    seen = write_log(tmp_path / "seen.csv", shop[1300:], 1_700_000_000 + 1300 * 3600, clock)
    with pytest.raises(SessionRankError, match="overlaps the model's training period"):
        sessionrank.evaluate(trained, seen, quiet=True)


def test_test_data_chooses_nothing(trained, run_job, shop_files, tmp_path):
    """With other test sessions, some of new items, the model is the same to the byte."""
    other = write_log(tmp_path / "other.csv", [["sku-1", "new"], ["new", "sku-2", "sku-1"]], 1_800_000_000)
    run = run_job(f"data.path={shop_files[0]}", f"data.test_path={other}", *SMALL)
    assert contents(run.path / "model") == contents(trained.path / "model")
    assert run.metrics["validation"] == trained.metrics["validation"]
    assert (run.metrics["test"]["examples"], run.metrics["test"]["unknown_targets"]) == (3, 1)
    assert read_table(run.path / "test_ranks.arrow")["first_stage"][0].as_py() > 20


def test_the_split_is_by_first_event_and_later_training_events_are_dropped(run_job, tmp_path):
    log = write_log(tmp_path / "log.csv", [[f"a{n}", f"b{n}"] for n in range(20)])
    header, *rows = log.read_text().splitlines()
    late = [f"s0,after-validation,{1_700_000_000 + 3600 * 16 + 9}", f"s17,after-test,{1_700_000_000 + 3600 * 18 + 9}"]
    log.write_text("\n".join([header, *reversed(rows), *late, "alone,single,1700000001"]))
    run = run_job(f"data.path={log}", "data.test_fraction=0.09", "data.validation_fraction=0.13", *POPULAR)
    sessions = [[f"a{n}", f"b{n}"] for n in range(20)]
    assert parts(run) == {"train": sessions[:16], "validation": sessions[16:18], "test": sessions[18:]}
    for folder, known in (("tested", sessions[:18]), ("model", sessions)):
        assert sessionrank.load(run.path / folder).vocabulary.ids.to_pylist() == [item for row in known for item in row]
    for part in ("validation", "test"):  # neither part's items were known when it was ranked
        assert run.metrics[part]["unknown_targets"] == run.metrics[part]["examples"] == 2
        assert run.metrics[part]["systems"]["final"]["hr@20"] == 0


def test_many_files_buckets_and_shards_keep_every_session_in_order(run_job, tmp_path, monkeypatch):
    for name, value in {"BUCKET_BYTES": 9000, "SHARD_EXAMPLES": 300, "SAMPLED_SESSIONS": 200}.items():
        monkeypatch.setattr(splitting, name, value)
    sessions = [[str(item) for item in row] for row in random_sessions(0, 500, 80)]
    header, *rows = write_log(tmp_path / "all", sessions).read_text().splitlines()
    (tmp_path / "log").mkdir()
    for number in range(3):  # every session lies in several files
        (tmp_path / f"log/{number}.csv").write_text("\n".join([header, *rows[number::3]]))
    run = run_job(f"data.path={tmp_path / 'log'}", "data.index_sessions=120", *POPULAR)
    found = parts(run)
    assert found["train"] + found["validation"] + found["test"] == sessions
    model, known = sessionrank.load(run), sessions
    ids, index = model.vocabulary.ids.to_pylist(), model.recommender.index.sessions
    assert dict(zip(ids, model.vocabulary.counts, strict=True)) == Counter(item for row in known for item in row)
    assert [[ids[item] for item in index[row]] for row in range(len(index))] == known[-120:]


def test_no_training_example_is_linked_to_its_own_session(run_job, tmp_path):
    """Sessions share no item, so any neighbour at all would be the example's own session."""
    log = write_log(tmp_path / "log.csv", [[f"{n}-{step}" for step in range(4)] for n in range(1500)])
    run = run_job(f"data.path={log}", "data.index_sessions=1000", *SMALL, "train.epochs=1", "rerank.name=none")
    shards = list(run.path.glob("prepared/*/examples-*/*.arrow"))
    assert len(shards) > 2 and all(not any(read_table(shard)[".overlaps"][0].as_py()) for shard in shards)


def test_the_item_filter_never_removes_a_target(run_job, tmp_path):
    train = write_log(tmp_path / "train.csv", [["a", "b", f"rare{n}"] for n in range(20)])
    test = write_log(tmp_path / "test.csv", [["a", "rare1", "b"]], 1_800_000_000)
    metrics = run_job(f"data.path={train}", f"data.test_path={test}", "data.min_item_count=2", *POPULAR).metrics
    assert (metrics["data"]["items"], metrics["test"]["examples"], metrics["test"]["unknown_targets"]) == (2, 2, 1)
    assert metrics["test"]["systems"]["final"]["hr@20"] == 0.5


def test_renaming_the_items_changes_nothing(trained, run_job, shop, tmp_path):
    renamed = [[item[::-1] + "é" for item in session] for session in shop]
    train, test = tmp_path / "log.csv", tmp_path / "later.csv"
    write_log(train, renamed[:1350]), write_log(test, renamed[1350:], 1_800_000_000)
    figures, named = (
        run_job(f"data.path={train}", f"data.test_path={test}", *SMALL).metrics["test"],
        {"digest": 0, "samples": 0},
    )
    assert figures | named == trained.metrics["test"] | named


@pytest.mark.slow
def test_two_workers_follow_the_recipe_of_one(run_job, shop_files):
    """The two train as a trial, the only one that its time budget allows."""
    exact = [f"data.path={shop_files[0]}", *SMALL, "model.dropout=0", "train.precision=float32", "rerank.name=none"]
    one, two = run_job(*exact).metrics, run_job(*exact, "train.workers=2", "tune.minutes=0.001").metrics
    (trial,) = two["tune"]["trials"]
    assert trial["status"] == "completed" and len(trial["curve"]) == 4
    assert (one["training"]["workers"], two["training"]["workers"]) == (1, 2)
    assert two["training"]["history"] == [pytest.approx(epoch, rel=0.01) for epoch in one["training"]["history"]]
    assert two["test"]["examples"] == one["test"]["examples"]
    assert two["test"]["systems"]["final"] == pytest.approx(one["test"]["systems"]["final"], abs=0.02)


@pytest.mark.parametrize("config", built_in("recommend").values(), ids=lambda config: config().name)
def test_every_model_ranks_from_its_folder_alone(config, run_job, tmp_path):
    odd = ["007", "7", "1e5", "NA", "é", "12345678901234567890"]
    log = write_log(tmp_path / "log.csv", [[odd[item] for item in row] for row in random_sessions(0, 60, 6)])
    run = run_job(f"data.path={log}", f"model.name={config().name}", "train.epochs=1", "rerank.name=none")
    shutil.move(run.path / "model", tmp_path / "moved")
    shutil.rmtree(run.path), log.unlink()
    model = sessionrank.load(tmp_path / "moved")
    reply = model.recommend(["007", "never seen", "é"])
    assert sorted(reply["items"]) == sorted(odd) and reply["unknown"] == ["never seen"] and "fallback" not in reply
    assert reply["items"] == model.recommend(["007", "é"])["items"]
    assert model.recommend([])["fallback"] and model.recommend(["never seen"], k=2)["fallback"]
    if config().name in BASELINES:
        assert run.metrics["test"]["systems"]["final"] == run.metrics["test"]["systems"][config().name]


def test_prepared_data_is_reused_until_its_input_or_settings_change(run_job, shop, tmp_path):
    log, cache = write_log(tmp_path / "log.csv", shop[:100]), tmp_path / "cache"
    words = [f"data.path={log}", f"data.cache={cache}", "rerank.name=none"]
    run_job(*words, "model.name=popularity")
    written = {file: file.stat().st_mtime_ns for file in cache.rglob("*")}
    run_job(*words, "model.name=repeat")
    assert {file: file.stat().st_mtime_ns for file in cache.rglob("*")} == written
    run_job(*words, "model.name=repeat", "data.min_item_count=2")
    write_log(log, shop[:101])
    run_job(*words, "model.name=repeat")
    assert len(list(cache.iterdir())) == 3


@needs_data
@pytest.mark.parametrize(
    ("train", "test", "examples"),
    [
        ("tmall/train.parquet", "tmall/test.parquet", 25_898),
        ("tmall-pickles/all_train_seq.txt", "tmall-pickles/test.txt", 25_898),
        ("diginetica/train.parquet", "diginetica/test.parquet", 60_858),
    ],
)
def test_the_real_sets_give_their_published_counts(train, test, examples, run_job):
    run = run_job(f"data.path={SHARED}/sessions/{train}", f"data.test_path={SHARED}/sessions/{test}", *POPULAR)
    assert run.metrics["test"]["examples"] == examples


@needs_data
@pytest.mark.slow
def test_a_real_log_needs_no_setting_to_be_read_and_learnt(run_job):
    log = f"data.path={SHARED}/click-logs/yoochoose-100k.tsv"
    systems = run_job(log, "train.epochs=1", "train.refresh=false", "rerank.name=none").metrics["test"]["systems"]
    assert systems["first_stage"]["hr@20"] > systems["repeat"]["hr@20"] > systems["popularity"]["hr@20"]
