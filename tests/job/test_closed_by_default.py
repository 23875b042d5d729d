import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import SMALL


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="a network namespace needs root and iproute2")
def test_local_mode_sends_nothing_listens_on_loopback_and_leaves_no_process(shop_files, tmp_path):
    (tmp_path / "home").mkdir()
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "GLOO_", "AWS_"))}
    script = Path(__file__).with_name("closed_network.py")
    command = ["unshare", "--net", sys.executable, script, shop_files[0], tmp_path / "run", *SMALL, "train.workers=2"]
    command += ["data.test_fraction=0", "train.epochs=1"]
    seen = json.loads(subprocess.check_output(command, env=plain | {"HOME": str(tmp_path / "home")}, timeout=400))
    assert seen["exit_codes"] == [0, 0]
    assert seen["packets"] == 0 < seen["packets_with_probe"]
    assert seen["run_ports"] == []
    assert set(seen["serve_ports"]) <= {"UNAUTHENTICATED", 401}
    assert seen["started"] > 5 and seen["left"] == []
    assert seen["home"] == []
