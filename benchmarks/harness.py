"""What the benchmarks share: their arguments, jobs run through the command line, and Markdown tables."""

import argparse
import hashlib
import json
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "sessionrank"]
_CODE = ("platform/**/*.py", "models/**/*.py", "jobs/*.yaml")
_OUT = "finished runs here are reused, until the code or a library changes"
PEERS = {
    "recbole": ("recbole==1.2.1", "colorama colorlog texttable thop tabulate scikit-learn"),
    "rectools": ("rectools==0.19.*", "pandas<3 pytorch-lightning typeguard implicit"),
    "sentence_transformers": ("sentence-transformers==6.3.*", "sentence-transformers[train]==6.3.*"),
}
"""Each peer's package, and what it needs. Their own pins would ask for an older Python."""


def folder_of_this_code(out, root=ROOT):
    """A folder under `out` that is named after the source, the job files and the installed libraries."""
    files = sorted(file for pattern in _CODE for file in root.glob(pattern))
    libraries = sorted(f"{library.name}=={library.version}" for library in metadata.distributions())
    digest = hashlib.sha256(repr([sys.version, libraries, [file.read_bytes() for file in files]]).encode())
    (folder := Path(out).resolve() / digest.hexdigest()[:12]).mkdir(parents=True, exist_ok=True)
    return folder


def arguments(description, parts=()):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=lambda path: Path(path).resolve(), help="the folder of the public data sets")
    parser.add_argument("--out", type=folder_of_this_code, default=str(ROOT / "runs/benchmarks"), help=_OUT)
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    return parser


def session_job(data, name):
    folder = data / "sessions" / name
    return [ROOT / f"jobs/{name}.yaml", f"data.path={folder}/train.parquet", f"data.test_path={folder}/test.parquet"]


def search_job(data, name):
    dataset, _, model = name.partition("-")
    if dataset != "thuir":
        return [
            ROOT / f"jobs/{name}.yaml",
            f"data.path={data}/search/{'trec-session-2013' if dataset == 'trec' else dataset}",
        ]
    lighter = "model.frozen_layers=8" if model in ("coca", "hba") else "train.epochs=auto"
    return [ROOT / "jobs/thuir.yaml", f"data.path={data}/search/thuir-usefulness", lighter, f"model.name={model}"]


def run(out, *words):
    """The metrics of `sessionrank run`, with the command's `seconds` and the `peak_gb` of all its processes."""
    cost = out.with_name(f"{out.name}.cost.json")
    if not cost.exists():
        line = [*COMMAND, "run", *map(str, words), "--out", str(out)]
        started, peak, process = time.perf_counter(), 0, psutil.Popen(line, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, memory(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(2)
        if process.returncode:
            sys.exit(f"failed: {' '.join(line)}")
        cost.write_text(json.dumps({"seconds": time.perf_counter() - started, "peak_gb": peak / 1e9}))
    return json.loads((out / "metrics.json").read_text()) | json.loads(cost.read_text())


def command(*words):
    """The seconds that a `sessionrank` command takes."""
    started = time.perf_counter()
    subprocess.run([*COMMAND, *map(str, words)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def memory(process):
    """Proportional set size, which counts a shared page once."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def peer_python(peer, folder):
    """An environment under `folder` that adds a peer to this one's libraries, unless this one has the peer."""
    if peer not in PEERS or find_spec(peer):
        return sys.executable
    if not (python := folder / peer / "bin/python").exists():
        venv.create(folder / peer, with_pip=True)
        (next((folder / peer).glob("lib/*/site-packages")) / "ours.pth").write_text(sysconfig.get_path("purelib"))
        package, needs = PEERS[peer]
        for words in (needs.split(), [package, "--no-deps", "--ignore-requires-python"]):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *words], check=True)
    return python


def peer_result(peer, folder, *words):
    """What a peer's script prints."""
    python = peer_python(peer, folder)
    printed = subprocess.check_output([python, ROOT / f"benchmarks/peers/{peer}_speed.py", *map(str, words)])
    return json.loads(printed.splitlines()[-1])


def table(title, headings, rows):
    print(f"\n| {' | '.join([title, *headings])} |\n|{'---|' * (len(headings) + 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def percent(value):
    return f"{100 * value:.2f}"
