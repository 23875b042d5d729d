"""What a user sees when a machine, and not the job, is at fault."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from sessionrank.runtime import local
from support import COMMAND, ON_RAY, SMALL, cli, free_port, wait_until


@pytest.mark.parametrize(
    ("available", "shared", "expected"),
    [(100e9, 64 << 20, 2 << 30), (100e9, 1e9, 0.9e9), (2e9, 50e9, 0.4e9), (500e9, 500e9, 16 << 30)],
)
def test_the_object_store_fits_the_memory_and_what_ray_accepts(available, shared, expected, monkeypatch):
    monkeypatch.setattr(local.shutil, "disk_usage", lambda path: psutil.disk_usage("/")._replace(free=shared))
    assert local.object_store_bytes(available, cpus=64) == expected
    assert local.object_store_bytes(available, cpus=1) == min(expected, 768 << 20)


def test_workers_find_the_users_credentials_which_outlive_the_private_home(tmp_path):
    (cache := tmp_path / ".aws/sso/cache").mkdir(parents=True)
    (cache / "token.json").write_text("signed in")
    program = """
import os, pathlib
from sessionrank.runtime.session import ray_session
with ray_session():
    import ray
    print(ray.get(ray.remote(lambda: pathlib.Path("~/.aws/sso/cache/token.json").expanduser().read_text()).remote()))
"""
    said = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"HOME": str(tmp_path)}, text=True)
    assert said.strip() == (cache / "token.json").read_text() == "signed in"


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_sigterm_ends_a_run_quietly(shop_files, tmp_path):
    words = [f"data.path={shop_files[0]}", *SMALL, "train.epochs=999", "train.patience=999"]
    job = psutil.Popen([*COMMAND, "run", *words, "--out", tmp_path], stderr=subprocess.PIPE, text=True, env=ON_RAY)
    try:
        wait_until((tmp_path / "checkpoints/train.state.safetensors").exists)
        (worker,) = (p for p in job.children(recursive=True) if "ray::_call" in " ".join(p.cmdline()))
        worker.kill()
        assert any("A training worker was lost" in line for line in job.stderr)
        job.send_signal(signal.SIGTERM)
        assert job.wait(60) != 0 and job.stderr.read().strip() == ""
    finally:
        job.poll() is None and job.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="HAProxy comes with Ray on Linux only")
@pytest.mark.slow
def test_a_proxy_that_does_not_start_is_one_line_and_rays_logs_are_kept(trained, tmp_path):
    broken = {"RAY_SERVE_HAPROXY_BINARY_PATH": "/bin/false", "TMPDIR": str(tmp_path)}
    served = cli("serve", trained.path, "--port", free_port(), env=os.environ | broken)
    (line,) = (line for line in served.stderr.splitlines() if not line.startswith("Starting Ray"))
    assert served.returncode == 1 and line.startswith("error: the service did not start")
    assert (Path(re.search("Ray's logs are in (.*)", line)[1]) / "raylet.out").exists()
