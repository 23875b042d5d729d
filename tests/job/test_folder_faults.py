"""Damage, change and bad luck in a run folder. These tests use only names that the first release had too."""

import json
import os
import runpy
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import sessionrank
from sessionrank import SessionRankError
from sessionrank.data import preparation
from sessionrank.training import loop
from support import COMMAND, ROOT, cli, contents, write_lines, write_log

POPULAR = ["model.name=popularity", "rerank.name=none"]


@pytest.fixture(scope="module")
def interrupted(trained, shared_ray, tmp_path_factory):
    """A run that has stopped after its last epoch's checkpoint, and the model that it should end with."""
    out = shutil.copytree(trained.path, tmp_path_factory.mktemp("interrupted") / "run")
    shutil.rmtree(out / "model"), shutil.rmtree(out / "checkpoints"), (out / "metrics.json").unlink()
    launch = sys.modules["sessionrank.training.launch"]

    def here(work, *others):
        work.run(*[lambda *status: None] * (work.run.__code__.co_argcount - 1))

    def stop(*arguments):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(launch, "_on_workers" if hasattr(launch, "_on_workers") else "_with_restarts", here)
        patch.setattr(loop, "write_json", stop)
        sessionrank.run(trained.job, out, quiet=True)
    return out


def flipped(file):
    content = bytearray(file.read_bytes())
    content[-40_000::4] = b"\xff" * len(content[-40_000::4])
    content[-39_997::4] = b"\x3f" * len(content[-39_997::4])  # large, and still finite
    file.write_bytes(content)


def truncated(file):
    file.write_bytes(file.read_bytes()[:-99])


@pytest.mark.parametrize("damage", [flipped, truncated])
def test_a_damaged_checkpoint_is_not_resumed(damage, interrupted, trained, tmp_path, capsys):
    out = shutil.copytree(interrupted, tmp_path / "run")
    damage(out / "checkpoints" / ("train.safetensors" if damage is flipped else "train.state.safetensors"))
    run = sessionrank.run(trained.job, out)
    assert "is damaged, so its stage starts again" in capsys.readouterr().err
    assert contents(run.path / "model") == contents(trained.path / "model")


def test_a_model_that_is_not_finite_is_never_published(trained, shared_ray, tmp_path):
    """Its file is one of format 1, which has no checksum."""
    out = shutil.copytree(trained.path, tmp_path / "run")
    shutil.rmtree(out / "model"), (out / "metrics.json").unlink()
    with safe_open(weights := out / "checkpoints/refresh.safetensors", "pt") as file:
        tensors = {name: file.get_tensor(name) * torch.nan for name in file.keys()}  # noqa: SIM118
    save_file(tensors, weights)
    run = sessionrank.run(trained.job, out, quiet=True)
    assert contents(run.path / "model") == contents(trained.path / "model")


def test_a_log_that_is_replaced_while_a_run_starts_stays_out_of_the_cache(run_job, shop, tmp_path, monkeypatch):
    log, read = write_log(tmp_path / "log.csv", shop[:100]), preparation._read
    words = [f"data.path={log}", f"data.cache={tmp_path / 'cache'}", *POPULAR]
    with monkeypatch.context() as patch, pytest.raises(SessionRankError, match="changed while it was being read"):
        patch.setattr(preparation, "_read", lambda *given, **how: write_log(log, shop[:200]) and read(*given, **how))
        run_job(*words)
    write_log(log, shop[:100])
    parts = run_job(*words).metrics["data"]
    assert sum(parts[part]["sessions"] for part in ("train", "validation", "test")) == 100


def test_a_refusal_keeps_the_prepared_data_for_the_corrected_job(run_job, shop_files, tmp_path):
    """tests/cluster/test_autoscaler.py has the same for a wait that times out."""
    with pytest.raises(SessionRankError, match="more than the 1 examples of a batch"):
        run_job(f"data.path={shop_files[1]}", "train.workers=2", "train.batch_size=1", out=tmp_path / "run")
    (summary,) = tmp_path.glob("run/prepared/*/summary.json")
    written = summary.stat().st_mtime_ns
    assert run_job(f"data.path={shop_files[1]}", *POPULAR, out=tmp_path / "run").metrics["test"]
    assert summary.stat().st_mtime_ns == written


def test_a_key_that_is_newer_than_the_folder_had_its_default(trained, tmp_path):
    out = shutil.copytree(trained.path, tmp_path / "run")
    held = json.loads((out / "run.json").read_text())
    del held["job"]["model.scale"]
    (out / "run.json").write_text(json.dumps(held))
    assert sessionrank.run(trained.job, out).metrics == trained.metrics
    with pytest.raises(SessionRankError, match=r"model\.scale is 15\.0 there, not 9\.0"):
        sessionrank.run(trained.job, out, ["model.scale=9"])


@pytest.mark.parametrize("name", ["model/weights.safetensors", "model/model.json", "metrics.json", "../link"])
def test_predict_does_not_write_over_a_model_or_a_run(name, trained, tmp_path):
    out, asked = shutil.copytree(trained.path, tmp_path / "run"), write_lines(tmp_path / "asked", [{"items": []}])
    (tmp_path / "link").symlink_to(out / "model")
    before = contents(out)
    with pytest.raises(SessionRankError, match="belongs to the model or run"):
        sessionrank.predict(out, asked, out / name / "items.arrow" if "link" in name else out / name)
    assert contents(out) == before and sessionrank.predict(out, asked, out / "replies.jsonl") == 1


@pytest.mark.skipif(os.geteuid() != 0 or sys.platform != "linux", reason="a mount needs root")
@pytest.mark.slow
def test_a_full_disk_is_one_line_and_the_run_then_resumes(shop_files, tmp_path):
    (tmp_path / "disk").mkdir()
    words = f"data.path={shop_files[1]} model.name=fpmc train.epochs=1 rerank.name=none"
    run = f"{' '.join(COMMAND)} run {words} --out disk/run"
    script = f"mount -t tmpfs -o size=300k tmpfs disk; ! {run} 2>full; mount -o remount,size=50m disk; {run}"
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    subprocess.run(["unshare", "--mount", "sh", "-ec", script], cwd=tmp_path, env=variables, check=True)
    said = (tmp_path / "full").read_text()
    assert said.splitlines()[-1].startswith("error: the disk is too full") and "Traceback" not in said


def test_a_truncated_file_of_a_run_is_named(trained, tmp_path):
    out = shutil.copytree(trained.path, tmp_path / "run")
    truncated(out / "test_ranks.arrow")
    said = cli("compare", trained.path, out).stderr
    assert said.startswith("error: ") and "test_ranks.arrow is damaged" in said


def test_benchmarks_reuse_no_run_of_other_code(tmp_path):
    (tmp_path / "benchmarks").mkdir(), (tmp_path / "models").mkdir()
    harness = runpy.run_path(shutil.copy(ROOT / "benchmarks/harness.py", tmp_path / "benchmarks"))
    folders = []
    for source in ("old", "old", "new"):
        (tmp_path / "models/network.py").write_text(source)
        folders.append(harness["arguments"]("").parse_args(["data", "--out", str(tmp_path / "runs")]).out)
    assert folders[0] == folders[1] != folders[2]
