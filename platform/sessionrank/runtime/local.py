"""A private Ray on this machine: on loopback, behind a token, silent, and gone when the work ends."""

import json
import logging
import os
import secrets
import shutil
import site
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from sessionrank.runtime.watchdog import guarding

CONTACT = "contact.json"
STORE_BYTES_A_CORE = 768 << 20
_ROOT, _PREFIX = Path("/tmp"), "sessionrank-"  # socket paths are too short for a deep TMPDIR
Settings = Callable[[Path], Mapping[str, str]]
_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this is what binds Ray to loopback
    "RAY_AUTH_MODE": "token",  # Serve replicas open a port on every interface regardless
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Ray reads it once in a process
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_worker_niceness": "0",  # at the default of 15, any other busy program starves the job
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it answers SIGTERM with a stack dump
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "SPT_NOENV": "1",  # else a process's new title overwrites the environment by which the watchdog knows it
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
SETUP_HOOK = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"
"""Each worker first calls the function that this names. It is needed before Ray may be imported."""
SPEED_SETTINGS = {
    # glibc hands each large tensor back to the kernel and faults it in again: a sixth of a training step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    # OpenMP's threads wait for each other by spinning, which by default goes on for milliseconds.
    "GOMP_SPINCOUNT": "50000",
}


def contact_details() -> dict[str, Any]:
    """What another process needs in order to join this one's private Ray. It belongs in that Ray's `CONTACT` file."""
    import ray

    return {"address": ray.get_runtime_context().gcs_address, "token": _SETTINGS["RAY_AUTH_TOKEN"], "pid": os.getpid()}


def local_contacts() -> dict[Path, dict[str, Any]]:
    """This user's private Rays that may be joined, by their folders."""
    own = (folder for folder in _ROOT.glob(f"{_PREFIX}*") if _is_own(folder) and (folder / CONTACT).exists())
    contacts = {folder: json.loads((folder / CONTACT).read_text()) for folder in own}
    return {folder: contact for folder, contact in contacts.items() if psutil.pid_exists(contact["pid"])}


@contextmanager
def attached(contact: Mapping[str, Any]) -> Iterator[None]:
    with _closed_ray({"RAY_AUTH_TOKEN": contact["token"]}) as ray:
        ray.init(contact["address"], log_to_driver=False, configure_logging=False)
        yield


def _is_own(folder: Path) -> bool:
    with suppress(FileNotFoundError):
        return folder.lstat().st_uid == os.getuid()
    return False


@contextmanager
def private_ray(settings: Settings) -> Iterator[Path]:
    """Gives its folder. `settings` makes further variables from that folder."""
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_ROOT))
    with guarding(str(folder)), _closed_ray(settings(folder)):
        from sessionrank.runtime import ray_internals

        cpus = ray_internals.usable_cpus()
        with environment(_private_home(folder)):
            ray_internals.start_in(
                folder,
                num_cpus=cpus,
                object_store_memory=object_store_bytes(ray_internals.available_memory(), cpus),
                include_dashboard=False,
                log_to_driver=False,
                configure_logging=False,
            )
        yield folder


@contextmanager
def _closed_ray(settings: Mapping[str, str]) -> Iterator[Any]:
    """The `ray` module, set to loopback and a token. It is shut down afterwards."""
    with environment(SPEED_SETTINGS | dict(os.environ) | _SETTINGS | dict(settings)), silenced():
        import ray

        from sessionrank.runtime.ray_internals import reread_network_settings

        reread_network_settings()
        try:
            yield ray
        finally:
            ray.shutdown()


def object_store_bytes(available: int, cpus: int) -> int:
    """A fifth of the memory, and no more than the cores can work on. Ray spills what does not fit to disk.

    It must fit `/dev/shm`. Where that is tiny, as Docker's 64 MB, Ray keeps the store in a file, and refuses a large
    one. So it does on a Mac.
    """
    shared = shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else 0
    most = min(0.9 * shared, 16 << 30) if shared >= 512 << 20 else 2 << 30
    return int(max(min(0.2 * available, cpus * STORE_BYTES_A_CORE, most), 128 << 20))


def _private_home(folder: Path) -> dict[str, str]:
    """Ray asks cloud metadata addresses what it runs on unless its home holds a cluster file.

    The hidden files of the user's home are linked, so that credentials and their caches are found where they lie.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with suppress(OSError):  # a container's user may have no home
        for entry in Path.home().iterdir():
            if entry.name.startswith(".") and entry.name != ".ray":
                (folder / entry.name).symlink_to(entry)
    elsewhere = {"XDG_CACHE_HOME": str(Path.home() / ".cache"), "PYTHONUSERBASE": site.getuserbase()}
    return {name: os.environ.get(name, path) for name, path in elsewhere.items()} | {"HOME": str(folder)}


@contextmanager
def environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name, value in settings.items() if os.environ.get(name) != value}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def silenced() -> Iterator[None]:
    """Ray's libraries set their loggers up again as they start, so the filter sits on every record."""
    make_record = logging.getLogRecordFactory()

    def demote(*args: object, **kwargs: object) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if (record.name or "").partition(".")[0] == "ray":
            record.levelno = -1
        return record

    logging.setLogRecordFactory(demote)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\.")
            yield
    finally:
        logging.setLogRecordFactory(make_record)
