"""A private Ray on this machine: on loopback, behind a token, silent, and gone when the work ends."""

import logging
import os
import secrets
import site
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from sessionrank.cluster.warden import guarding
from sessionrank.errors import SessionRankError, user_error
from sessionrank.progress import Progress

_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this is what binds Ray to loopback
    "RAY_AUTH_MODE": "token",  # Serve replicas open a port on every interface regardless
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Ray reads it once in a process
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_worker_niceness": "0",  # at the default of 15, any other busy program starves the job
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "SPT_NOENV": "1",  # else a process's new title overwrites the environment by which the warden knows it
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
SPEED_SETTINGS = {
    # glibc hands each large tensor back to the kernel and faults it in again: a sixth of a training step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    # OpenMP's threads wait for each other by spinning, which by default goes on for milliseconds.
    "GOMP_SPINCOUNT": "50000",
}


@contextmanager
def ray_session(progress: Progress | None = None) -> Iterator[None]:
    """Use the Ray that this process is connected to, or else a private one. Workers' errors come out plain."""
    with ExitStack() as stack:
        if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
            with (progress or Progress(quiet=True)).stage("Starting Ray"):
                stack.enter_context(_private_ray())
        try:
            yield
        except Exception as error:
            if plain := user_error(error):
                raise SessionRankError(str(plain)) from None
            raise


@contextmanager
def _private_ray() -> Iterator[None]:
    # Socket paths are limited to about 100 characters, which rules out a deep TMPDIR.
    folder = tempfile.mkdtemp(prefix="sessionrank-", dir="/tmp")
    with (
        guarding(folder),
        environment(SPEED_SETTINGS | dict(os.environ) | _SETTINGS),
        silenced(),
    ):
        import ray
        from ray._private import ray_constants
        from ray._private.authentication_test_utils import reset_auth_token_state

        # If the caller imported Ray first, it has read the two network settings already.
        ray_constants.ENABLE_RAY_CLUSTER = False
        reset_auth_token_state()
        try:
            with environment(_private_home(Path(folder))):
                ray.init(
                    address="local",
                    num_cpus=_usable_cpus(),
                    include_dashboard=False,
                    log_to_driver=False,
                    configure_logging=False,
                    object_store_memory=_object_store_bytes(),
                    _temp_dir=folder,
                )
            yield
        finally:
            ray.shutdown()


def _usable_cpus() -> int:
    """Ray reads a container's quota, but not the cores that `taskset` or Slurm confine a process to."""
    from ray._private.utils import get_num_cpus

    return int(min(get_num_cpus(), len(os.sched_getaffinity(0))) if sys.platform == "linux" else get_num_cpus())


def _object_store_bytes() -> int:
    """Ray spills what does not fit to disk."""
    return int(max(min(0.2 * psutil.virtual_memory().available, 16 << 30), 128 << 20))


def _private_home(folder: Path) -> dict[str, str]:
    """Ray asks cloud metadata addresses what it runs on unless its home holds a cluster file."""
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    home = Path.home()
    still_reachable = {
        "XDG_CACHE_HOME": home / ".cache",
        "AWS_CONFIG_FILE": home / ".aws/config",
        "AWS_SHARED_CREDENTIALS_FILE": home / ".aws/credentials",
        "PYTHONUSERBASE": site.getuserbase(),
    }
    return {name: os.environ.get(name, str(path)) for name, path in still_reachable.items()} | {"HOME": str(folder)}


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
