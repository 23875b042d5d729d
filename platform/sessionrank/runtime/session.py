"""The Ray that a command works on: the one it is connected to, the cluster in `RAY_ADDRESS`, or a private one."""

import os
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import sessionrank_models
from sessionrank import storage
from sessionrank.config import plugins
from sessionrank.errors import SessionRankError, TransientError, user_error
from sessionrank.logger import Logger
from sessionrank.runtime.datasets import has_ray
from sessionrank.runtime.local import SPEED_SETTINGS, Settings, private_ray, silenced

ADDRESS = "RAY_ADDRESS"


@contextmanager
def ray_session(
    logger: Logger | None = None, settings: Settings | None = None, logs: Path | None = None, may_join: bool = True
) -> Iterator[Path | None]:
    """Workers' errors come out plain. After a failure that is not the input's, the error says where Ray's logs are.

    This gives a private Ray's folder, which only this user can read, and `settings` its further variables.
    Its logs would go with it, so they are copied to `logs`. Work on this machine's own files may not join a cluster.
    """
    with ExitStack() as stack:
        private, stage = None, (logger or Logger(quiet=True)).stage
        if not has_ray():
            if may_join and (address := os.environ.get(ADDRESS, "local")) not in ("local", ""):
                with stage("Joining the cluster"):
                    stack.enter_context(joined(address))
            else:
                with stage("Starting Ray"), _keeping_sigterm():
                    private = stack.enter_context(private_ray(settings or (lambda folder: {})))
        try:
            yield private
        except Exception as error:
            plain = user_error(error)
            if plain and not isinstance(plain, TransientError):
                raise SessionRankError(str(plain)) from None
            where = f"Ray's logs are in {_kept_logs(logs) if private else _cluster_logs()}"
            if plain:
                raise TransientError(f"{plain}. {where}") from None
            error.add_note(where)
            raise


@contextmanager
def joined(address: str, variables: Mapping[str, str] = {}) -> Iterator[None]:
    """Connect from one of a cluster's nodes, by `auto` or the head's `HOST:PORT`. The nodes get this very code."""
    import ray

    if "://" in address:
        raise SessionRankError(f"{address} is not a node's address; use `sessionrank submit`, or unset {ADDRESS}")
    with silenced():
        try:
            if address != "auto":  # Ray would keep trying for many minutes
                host, _, port = address.rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
            shipped = (
                None if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else code_environment(variables)
            )  # a job has its own
            with _keeping_sigterm():
                ray.init(address, runtime_env=shipped, log_to_driver=False, configure_logging=False)
        except ray.exceptions.AuthenticationError:
            raise SessionRankError(f"{address} needs its token: set RAY_AUTH_MODE and RAY_AUTH_TOKEN") from None
        except (OSError, ValueError):
            raise SessionRankError(f"no Ray answers at {address}") from None
        try:
            yield
        finally:
            ray.shutdown()


def code_environment(variables: Mapping[str, str] = {}) -> dict[str, Any]:
    """A Ray runtime environment that ships this very code. The nodes have its dependencies."""
    return {
        "py_modules": [str(Path(__file__).parents[1]), sessionrank_models.__path__[0], *plugins.package_paths()],
        "excludes": ["__pycache__"],
        "env_vars": {**SPEED_SETTINGS, **variables},
    }


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """`ray.init` installs handlers that answer SIGTERM with a stack dump."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _cluster_logs() -> str:
    from sessionrank.runtime.ray_internals import logs_folder

    return f"{logs_folder()} on each node, and in the dashboard"


def _kept_logs(target: Path | None) -> Path:
    """Where the run folder cannot take them, as on a full disk or without S3, a temporary folder does."""
    from sessionrank.runtime.ray_internals import logs_folder

    if target and not storage.is_remote(target):
        with suppress(OSError):
            storage.remove(target)
            storage.copy(logs_folder(), target)
            return target
    target = Path(tempfile.mkdtemp(prefix="sessionrank-logs-"))
    with suppress(OSError):
        storage.copy(logs_folder(), target)
    return target
