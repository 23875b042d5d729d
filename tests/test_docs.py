import doctest
import json
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

from sessionrank.config import job
from support import ROOT, free_port

PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
_NO_KEYS = ("model.name", "model.json", "rerank.trials", "tune.best", "rerank.network", "train.parquet", "model.py")


def test_the_page_of_job_keys_is_current():
    assert (ROOT / "docs/job-keys.md").read_text() == runpy.run_path(ROOT / "docs/job_keys.py")["page"](), "make docs"


def test_the_example_of_a_typed_job():
    assert tuple(doctest.testmod(job)) == (0, 1)


def test_the_readmes_examples_run(tmp_path):
    """As they stand, but for the port, on a small simulated log. `make` has run if this test does."""
    text, port = (ROOT / "README.md").read_text(), free_port()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    here = {"cwd": tmp_path, "env": environment, "shell": True, "text": True}
    subprocess.run(
        "sessionrank simulate clicks.csv --catalogue items.csv --sessions 300 --items 50", check=True, **here
    )
    printed, server = {}, None
    try:
        for line in re.findall(r"^(?:sessionrank|curl) .*", "".join(re.findall(r"(?s)```sh\n(.*?)```", text)), re.M):
            line = line.partition("  #")[0].replace(":8000", f":{port}")
            if line.startswith("sessionrank serve"):
                server = subprocess.Popen(f"exec {line} --port {port}", stderr=subprocess.PIPE, **here)
                assert any(said.startswith("Serving") for said in server.stderr)
            else:
                printed[line.split()[line.startswith("sessionrank")]] = subprocess.check_output(line, **here)
    finally:
        if server:
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
    (code,) = re.findall(r"(?s)```python\n(.*?)```", text)
    in_python = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert list(printed) == ["inspect", "run", "curl"] and "hr@20" in printed["run"]
    assert in_python.strip() == str(json.loads(printed["curl"])["items"])


def test_the_manuals_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M) if anchor else ()
            assert file.exists() and (
                not anchor or anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
            ), page


def test_every_message_on_the_page_of_errors_is_in_the_source():
    source = "".join(file.read_text() for file in (ROOT / "platform").rglob("*.py"))
    rows = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs/errors.md").read_text(), re.M)
    messages = [message for row in rows for message in re.findall("`(.*?)`", row)]
    assert len(messages) > 30 and [message for message in messages if message not in source] == []


def test_every_key_in_the_manual_exists():
    page = (ROOT / "docs/job-keys.md").read_text()
    for file in PAGES:
        for section, key in re.findall(
            r"[`' ](data|train|tune|rerank|model|evaluation|tracking)\.([a-z_]+)[=`.]", file.read_text()
        ):
            assert re.search(rf"`({section}\.)?{key}[`.]", page) or f"{section}.{key}" in _NO_KEYS, (file.name, key)


def test_every_benchmark_that_the_results_name_can_be_imported():
    names = set(re.findall(r"benchmarks/(\w+)\.py", (ROOT / "docs/results.md").read_text()))
    done = subprocess.run([sys.executable, "-c", f"import {', '.join(names)}"], cwd=ROOT / "benchmarks")
    assert len(names) > 10 and done.returncode == 0
