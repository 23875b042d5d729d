import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from support import ROOT, random_sessions, write_log


def test_the_wheel_runs_a_job_away_from_the_checkout(tmp_path):
    """Its environment borrows the dependencies, but not the editable install, of this one."""
    source, environment = tmp_path / "source", tmp_path / "environment"
    for name in ("platform", "models"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    venv.create(environment)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", *source.glob("dist/*.whl")], check=True)
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)

    def run(program, *words):
        plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.check_output([environment / "bin" / program, *words], cwd=tmp_path, env=plain, text=True)

    assert Path(run("python", "-c", "import sessionrank_models as m; print(m.__file__)")).is_relative_to(environment)
    write_log(tmp_path / "log.csv", random_sessions(0, 60, 30))
    assert "hr@20" in run(
        "sessionrank", "run", "data.path=log.csv", "model.name=repeat", "rerank.name=none", "--out", "run"
    )
