"""What a promotion changes, what it refuses, and what a restart finds."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sessionrank import SessionRankError
from sessionrank.artifacts.model_folder import open_model_folder
from sessionrank.config.plugins import Plugin
from sessionrank.serving.served_models import MAX_HISTORY, Entry, Slot
from sessionrank.serving.state import State
from sessionrank.serving.vetting import objection
from support import random_sessions, write_log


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
