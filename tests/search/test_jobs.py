"""Whole search jobs on a real Ray."""

import json
import math
import shutil
import subprocess
import sys

import ir_measures
import pytest

import sessionrank
from search.fixtures import DEMO, TINY, request, sessions
from sessionrank import SessionRankError
from support import SHARED, contents, needs_data, read_lines, write_lines

BM25 = ["task=search", "model.name=bm25"]


def ranked(run_file):
    lists = {}
    for row in ir_measures.read_trec_run(str(run_file)):
        lists.setdefault(row.query_id, []).append(row.doc_id)
    return lists


def assert_agrees_with_ir_measures(run, gains=None):
    measures = {"map": ir_measures.AP, "mrr": ir_measures.RR}
    measures |= {f"ndcg@{k}": ir_measures.nDCG(**{"gains": gains} if gains else {}) @ k for k in (1, 3, 5, 10)}
    qrels = list(ir_measures.read_trec_qrels(str(run.path / "trec/qrels.txt")))
    for system, figures in run.metrics["test"]["systems"].items():
        scored = list(ir_measures.read_trec_run(str(run.path / f"trec/{system}.run")))
        for name, measure in measures.items():
            assert figures[name] == pytest.approx(measure.calc_aggregate(qrels, scored), abs=1e-9), (system, name)


def test_coca_learns_on_two_workers_and_stands_beside_its_baselines(coca):
    test = coca.metrics["test"]
    assert (test["examples"], coca.metrics["training"]["workers"], coca.metrics["served"]) == (40, 2, "two_stage")
    assert list(test["systems"]) == ["final", "two_stage", "first_stage", "encoder", "bm25", "logged"]
    assert test["systems"]["first_stage"]["ndcg@1"] > 0.9 > 0.7 > test["systems"]["encoder"]["ndcg@1"]
    assert test["final_lead"]["intervals"]["encoder"]["ndcg@10"][0] > 0
    assert (coca.path / "checkpoints/train-contrastive.safetensors").exists()
    assert_agrees_with_ir_measures(coca)


def test_evaluation_python_and_predict_give_the_same_lists(coca, tmp_path):
    requests, model = [request(session) for session in sessions(40, seed=1)], sessionrank.load(coca)
    sessionrank.predict(coca, write_lines(tmp_path / "in", requests), tmp_path / "out")
    measured = list(ranked(coca.path / "trec/final.run").values())
    for replies in (read_lines(tmp_path / "out"), [model.search(**body) for body in requests]):
        assert [reply["items"] for reply in replies] == measured


def test_odd_requests_rank(coca):
    model, twice = sessionrank.load(coca), [{"id": 7}, {"id": "7", "title": "x"}, {"id": "b", "text": "y" * 10**6}]
    history = [{"query": "no results"}, {"query": "", "results": [{"id": "a", "title": None, "clicked": None}]}] * 500
    reply = model.search("q " * 10**5, twice, history)
    assert sorted(reply["items"]) == ["7", "b"] and all(map(math.isfinite, reply["scores"]))
    assert model.search("q", [])["items"] == [] and len(model.search("q", twice, k=1)["items"]) == 1
    with pytest.raises(SessionRankError, match=r"candidates\.0\.clicked"):
        model.search("q", [{"id": "a", "clicked": True}])


def test_the_model_folder_works_alone_and_offline(coca, tmp_path):
    shutil.copytree(coca.path / "model", tmp_path / "model")
    body = request(sessions(1)[0])
    program = (
        "import json, sys, sessionrank; print(json.dumps(sessionrank.load('model').search(**json.load(sys.stdin))))"
    )
    alone = {"HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], input=json.dumps(body).encode(), cwd=tmp_path, env=alone
    )
    assert json.loads(printed)["items"] == sessionrank.load(coca).search(**body)["items"]


def test_evaluate_repeats_the_run_and_refuses_its_training_sessions(coca, logs):
    assert sessionrank.evaluate(coca, logs[1], quiet=True)["test"] == coca.metrics["test"]
    with pytest.raises(SessionRankError, match="repeats 300 sessions"):
        sessionrank.evaluate(coca, logs[0], quiet=True)


def test_poss_never_reads_a_hidden_click(coca, tmp_path):
    """Each session asks its ambiguous query twice, so the first answer would give the second away."""

    def runs(name, flipped):
        log = sessions(20, seed=2)
        for session in log:
            first, second, _ = session["queries"]
            session["queries"] = json.loads(json.dumps([first, second, second]))
            for result in session["queries"][flipped]["results"] if flipped is not None else ():
                result["clicked"] = not result["clicked"]
        words = ["data.protocol=poss", "data.observed=1"]
        metrics = sessionrank.evaluate(
            coca, write_lines(tmp_path / f"{name}.jsonl", log), tmp_path / name, words, quiet=True
        )
        assert (metrics["test"]["examples"], metrics["test"]["sessions"]) == (40, 20)
        return {s: ranked(tmp_path / name / f"trec/{s}.run") for s in ("final", "first_stage")}

    plain = runs("plain", None)
    assert runs("hidden", 1) == plain != runs("observed", 0)


@pytest.mark.slow
def test_cars_in_folds_tests_every_query_once_and_suggests(run_job, logs):
    words = ["task=search", "model.name=cars", f"model.encoder={TINY}", "model.dimension=64", "train.epochs=4"]
    run = run_job(f"data.path={logs[0]}", *words, "data.folds=3", "train.learning_rate=0.01")
    assert run.metrics["test"]["examples"] == len(ranked(run.path / "trec/final.run")) == 600
    assert list(run.metrics["training"]["folds"]) == ["fold-1", "fold-2", "fold-3"]
    session = sessions(1, seed=3)[0]
    assert session["queries"][2]["query"] in sessionrank.load(run).search(**request(session))["suggestions"]


def test_validation_keeps_step_0_when_training_harms(run_job, logs):
    run = run_job(f"data.path={logs[1]}", "model.name=hba", "train.learning_rate=0.05", "rerank.name=none", job=DEMO)
    training = run.metrics["training"]
    assert training["best_epoch"] == 0 and not (run.path / "model/weights.safetensors").exists()
    assert run.metrics["validation"]["systems"]["final"]["ndcg@10"] == pytest.approx(
        training["untrained_score"], abs=0.05
    )
    assert "first_stage is the untrained encoder" in repr(run)


def test_test_data_chooses_nothing(run_job, logs, tmp_path):
    other = write_lines(
        tmp_path / "other.jsonl",
        [{"session": "x", "queries": [{"query": "a", "results": [{"id": "b", "title": "b"}]}]}],
    )
    first, second = (run_job(*BM25, f"data.path={logs[0]}", f"data.test_path={test}") for test in (logs[1], other))
    assert contents(first.path / "model") == contents(second.path / "model")
    assert second.metrics["test"] is None and ranked(second.path / "trec/final.run") == {"x-1": ["b"]}


def test_a_flat_log_is_split_by_time_and_late_queries_are_dropped(run_job, tmp_path):
    rows = [f"s{n},a,{doc},{doc},{int(doc == 'a')},{1_700_000_000 + 60 * n}" for n in range(20) for doc in "ab"]
    (tmp_path / "log.csv").write_text("\n".join(["sid,q,id,title,click,ts", "s0,late,a,a,1,1800000000", *rows[::-1]]))
    run = run_job(*BM25, f"data.path={tmp_path / 'log.csv'}")
    assert run.metrics["data"]["train"] == {"sessions": 14, "queries": 14, "late_queries": 1}
    assert list(ranked(run.path / "trec/final.run")) == ["s17-1", "s18-1", "s19-1"]


def test_a_run_counts_and_says_what_it_left_out(shared_ray, tmp_path, capsys):
    def session(n):
        results = "".join(
            f"<result rank='{r}'><url>{u}</url><title>{u}</title></result>" for r, u in ((1, "a"), (2, "b"))
        )
        clicks = "".join(f"<click><rank>{rank}</rank></click>" for rank in (1, 9))
        interaction = f"<query>q{n}</query><results>{results}</results><clicked>{clicks}</clicked>"
        return f"<session num='{n}'><interaction>{interaction}</interaction></session>"

    (tmp_path / "log.xml").write_text(f"<sessions>{''.join(map(session, range(20)))}</sessions>")
    run = sessionrank.run(None, tmp_path / "run", [*BM25, "rerank.name=none", f"data.path={tmp_path / 'log.xml'}"])
    assert list(run.metrics["data"]["logs"]["train"]["skipped"].values()) == [20]
    assert "Rows left out of the train log: 20 (" in capsys.readouterr().err


def test_a_given_test_set_must_follow_the_training_data(run_job, tmp_path):
    log = sessions(60)
    train = write_lines(tmp_path / "train.jsonl", log[:40] + log[45:48])
    words = [*BM25, "rerank.name=none", f"data.path={train}", "data.validation_fraction=0.3"]
    data = run_job(*words, f"data.test_path={write_lines(tmp_path / 'test.jsonl', log[40:45])}").metrics["data"]
    assert (data["train"]["late_queries"], data["validation"]["late_queries"]) == (0, 9)
    early = [
        *words[:-2],
        f"data.path={write_lines(train, log[5:])}",
        f"data.test_path={write_lines(tmp_path / 'e.jsonl', log[:5])}",
    ]
    with pytest.raises(SessionRankError, match="must follow the training data in time"):
        run_job(*early)
    assert run_job(*early, "data.split=given").metrics["test"]["examples"] == 10


def test_a_judged_query_without_results_scores_0_and_unlisted_documents_count(run_job, logs, tmp_path):
    queries = [{"query": "a b", "results": [{"id": "x y", "title": "a"}, {"id": "z"}]}, {"query": "missing"}]
    test = write_lines(tmp_path / "test.jsonl", [{"session": "s 1", "queries": queries}])
    (tmp_path / "judged.csv").write_text("query,doc_id,grade\na b,x y,1\na b,unlisted,2\nmissing,z,1\n")
    run = run_job(*BM25, f"data.path={logs[1]}", f"data.test_path={test}", f"data.qrels={tmp_path / 'judged.csv'}")
    assert run.metrics["test"]["systems"]["bm25"]["ndcg@10"] == pytest.approx(1 / (3 + 1 / math.log2(3)) / 2)
    assert_agrees_with_ir_measures(run, {0: 0, 1: 1, 2: 3})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["data.train_on=grades"], "has no grades to train on"),
        (["data.split=topic"], "needs a topic for every session"),
        (["data.protocol=poss", "data.observed=5"], "no validation query"),
    ],
)
def test_a_job_that_cannot_work_is_refused(words, message, run_job, logs):
    with pytest.raises(SessionRankError, match=message):
        run_job(*BM25, f"data.path={logs[1]}", *words)


@needs_data
def test_trec_gives_the_155_queries_and_keeps_each_topic_in_one_fold(run_job):
    words = ["data.folds=5", "data.protocol=with_history", "data.gain=linear", "data.ideal=list", "rerank.name=none"]
    run = run_job(*BM25, f"data.path={SHARED}/search/trec-session-2013", *words)
    test = run.metrics["test"]
    assert test["examples"] == 155 and test["systems"]["logged"]["ndcg@10"] == pytest.approx(0.595, abs=5e-4)
    shards = [file for file in run.path.glob("prepared/*/fold-*.arrow") if ".terms" not in file.name]
    topics = [set(sessionrank.storage.read_table(shard)["group"].to_pylist()) for shard in shards]
    assert len(topics) == 5 and sum(map(len, topics)) == len(set().union(*topics))
    assert_agrees_with_ir_measures(run)
