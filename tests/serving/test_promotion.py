"""What a promotion changes, what it refuses, and what a restart finds."""

import shutil
import signal
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sessionrank
from sessionrank import SessionRankError
from sessionrank.artifacts.model_folder import open_model_folder
from sessionrank.config.plugins import Plugin
from sessionrank.serving.served_models import MAX_HISTORY, Entry, Slot
from sessionrank.serving.state import State
from sessionrank.serving.vetting import objection
from support import COMMAND, cli, free_port, random_sessions, write_log


def entry(version):
    return Entry(path="model", version=str(version), task="recommend")


@given(st.lists(st.sampled_from(["promote", "try", "back"]), max_size=30))
def test_rollbacks_walk_back_through_the_promotions(steps):
    slot, stack, trial = Slot(current=entry(0)), ["0"], None
    for number, step in enumerate(steps, 1):
        if step == "back":
            slot = slot.rolled_back() or slot
            stack, trial = stack if trial else stack[:-1] or stack, None
        else:
            slot = slot.promoted(entry(number), 0.5 if step == "try" else 1)
            stack, trial = (stack, str(number)) if step == "try" else ([*stack, str(number)][-MAX_HISTORY - 1 :], None)
        assert [each.version for each in slot.serving] == [stack[-1], *filter(None, [trial])]


def test_a_trial_gets_its_share_of_the_sessions_and_keeps_them_as_it_grows():
    slots = [Slot(current=entry("old")).promoted(entry("new"), share) for share in (0.1, 0.3)]
    few, more = ({n for n in range(20_000) if slot.version_for(f"s-{n}") == "new"} for slot in slots)
    assert len(few) == pytest.approx(2000, rel=0.08) and len(more) == pytest.approx(6000, rel=0.05) and few < more
    assert slots[0].version_for(None) == "old"


def test_a_worse_model_and_another_shops_are_objected_to(trained, run_job, shop_files, tmp_path):
    other = write_log(tmp_path / "other.csv", random_sessions(0, 60, 9))
    weak, foreign = (
        run_job(f"data.path={log}", "model.name=popularity", "rerank.name=none") for log in (shop_files[0], other)
    )
    good, weak, foreign = (open_model_folder(run.path) for run in (trained, weak, foreign))
    assert "times that of session_knn" in objection(weak, good) and "has only 0 of the 200" in objection(foreign, good)
    assert objection(good, weak) is None and objection(good, good) is None


def test_the_state_belongs_to_the_given_models_and_holds_no_code(trained, rich, tmp_path):
    given, later = {"shop": open_model_folder(trained.path)}, open_model_folder(rich.path)
    state = State.of(given, str(tmp_path / "state"), 8000)
    promoted = Entry.of(later, state.copies).model_copy(update={"plugin": Plugin("mine", "mine.py", "the code")})
    state.write({"shop": state.read(given, tmp_path / "first")["shop"].promoted(promoted)})
    assert "the code" not in next(tmp_path.rglob("promotions.json")).read_text()
    slot = state.read(given, tmp_path / "second")["shop"]
    assert slot.current.version == later.version and slot.rolled_back().current.path.startswith(f"{tmp_path}/second")
    assert State.of({"shop": later}, str(tmp_path / "state"), 8000).read({"shop": later})["shop"].earlier == ()
    shutil.rmtree(state.copies)
    with pytest.raises(SessionRankError, match="a promoted model is lost"):
        state.read(given)


@contextmanager
def serving(model, port):
    words = [*COMMAND, "serve", model, "--port", str(port), "--replicas=1"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any(line.startswith("Serving") for line in server.stderr)
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
                yield http
        finally:
            server.send_signal(signal.SIGINT)


@pytest.mark.slow
def test_promotions_outlive_a_restart_and_roll_back_one_by_one(rich, tmp_path):
    port, versions = free_port(), [sessionrank.load(rich).version]

    def version(http):
        return http.post("/v1/recommend", json={"items": []}).json()["version"]

    with serving(rich.path, port):
        for day in ("monday", "tuesday"):
            (changes := tmp_path / "changes.csv").write_text(f"sku,title\n{day},A red mug\n")
            sessionrank.update(rich, changes, model := tmp_path / day)
            versions.append(sessionrank.load(model).version)
            assert cli("promote", model, "--port", port).returncode == 0
            shutil.rmtree(model)
    with serving(rich.path, port) as http:
        for expected in reversed(versions):
            assert version(http) == expected
            said = cli("promote", "--rollback", "--port", port)
        assert "no earlier model" in said.stderr
