"""Each tutorial, word for word, in an empty folder of a host with no network. Its output must be like the page's.

With REWRITE=1 the pages get the output of this run. TUTORIAL_BIN names the `bin` folder of another installation.
"""

import os
import re
import subprocess
from difflib import SequenceMatcher

import nbformat
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from cluster.network import Host, own_folder
from search.fixtures import TINY
from sessionrank.data.pretrained import LATIN
from sessionrank.tasks.search.encoders import fetch_encoder
from support import ROOT

FOLDER = ROOT / "docs/tutorials"
STEP = re.compile(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)
MARK = "@@@@"
EXECUTE = """
import nbclient, nbformat
notebook = nbformat.read("given.ipynb", 4)
nbformat.write(nbclient.NotebookClient(notebook, record_timing=False).execute(), "done.ipynb")
"""


@pytest.fixture(scope="module")
def downloaded(tmp_path_factory):
    for name in (TINY, LATIN):
        fetch_encoder(name, tmp_path_factory.mktemp("encoder") / "copy")


@pytest.fixture
def host(downloaded):
    with own_folder() as folder, Host(folder) as host:
        host.shell("ip link set lo up; mkdir home")
        host.environment |= {"HF_HUB_CACHE": HF_HUB_CACHE, "LANG": "C.UTF-8", "RAY_worker_niceness": "0"}
        host.environment["PATH"] = f"{os.environ.get('TUTORIAL_BIN', '')}:{host.environment['PATH']}".lstrip(":")
        yield host


def shown(output, host):
    """As on a page: with no folder of this machine, and no space at a line's end."""
    lines = output.replace(f"{host.folder}/", "").strip("\n").splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines)


def assert_alike(found, expected):
    """Figures, ids and versions may differ between machines."""
    ours, theirs = (
        re.sub(r"raysubmit_\w+|[-+]?\b[\da-f.]*\d[\da-f.]*\b", "0", text).split() for text in (found, expected)
    )
    assert SequenceMatcher(None, ours, theirs, autojunk=False).ratio() > 0.8, found


@pytest.mark.parametrize("name", ["shop", "site-search", "cluster"])
def test_its_commands_give_its_output(name, host):
    page = FOLDER / f"{name}.md"
    steps = STEP.findall(text := page.read_text())
    script = "".join(f"{command}\necho; echo {MARK}\n" for command, _ in steps)
    with host.start("bash", "-ec", script, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as shell:
        printed, errors = shell.communicate(timeout=900)
    assert shell.returncode == 0 and "Traceback" not in errors, printed + errors
    outputs = [shown(part, host) for part in printed.split(f"{MARK}\n")[:-1]]
    if os.environ.get("REWRITE"):
        page.write_text(STEP.sub(lambda step: f"$ {step[1]}\n{outputs.pop(0)}", text))
        return
    for found, (_, expected) in zip(outputs, steps, strict=True):
        assert_alike(found, expected)


def test_the_notebook_gives_its_output(host):
    page = FOLDER / "own-model.ipynb"
    (host.folder / "given.ipynb").write_bytes(page.read_bytes())
    host.run("python", "-c", EXECUTE)
    expected, found = (nbformat.read(file, 4) for file in (page, host.folder / "done.ipynb"))
    if os.environ.get("REWRITE"):
        found.metadata = expected.metadata
        nbformat.write(found, page)
        return

    def text(notebook):
        outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
        return "\n".join(output.get("text") or output["data"]["text/plain"] for output in outputs)

    assert text(found).count("passed:") == 5
    assert_alike(text(found), text(expected))
