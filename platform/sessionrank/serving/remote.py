"""`serve` and `promote` with `--address`."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import ray
from ray.exceptions import AuthenticationError

from sessionrank import storage
from sessionrank.cluster.jobs import code_environment, jobs_at
from sessionrank.cluster.local import silenced
from sessionrank.errors import SessionRankError
from sessionrank.serving.model_folder import open_model_folder
from sessionrank.serving.options import API_KEY_DIGEST, api_key_digest
from sessionrank.serving.roster import split_name


def is_dashboard(address: str) -> bool:
    return address.startswith(("http://", "https://"))


def run_on_head(address: str, words: Sequence[str], models: Sequence[str]) -> str:
    """Run a command of ours through the Jobs API, and return its last line."""
    for _, path in map(split_name, models):
        if not storage.is_remote(path):
            raise SessionRankError(f"the cluster cannot see {path}; put the model on S3")
        open_model_folder(path)
    with jobs_at(address) as jobs:
        job = jobs.start([*words, "--address", "auto"], variables={API_KEY_DIGEST: api_key_digest() or ""})
        log = "".join(jobs.log(job, follow=True))
        if cause := jobs.failure(job):
            raise SessionRankError(cause)
        return next(line for line in reversed(log.splitlines()) if line.startswith("Serving on") or " serves " in line)


@contextmanager
def connected(address: str) -> Iterator[None]:
    """From one of the cluster's nodes, by `auto` or the head's `HOST:PORT`."""
    with silenced():
        if not ray.is_initialized():
            try:
                if address != "auto":  # Ray would keep trying for many minutes
                    host, _, port = address.rpartition(":")
                    socket.create_connection((host, int(port)), timeout=5).close()
                ray.init(address, runtime_env=code_environment(), log_to_driver=False, configure_logging=False)
            except AuthenticationError:
                raise SessionRankError(f"{address} needs its token: set RAY_AUTH_MODE and RAY_AUTH_TOKEN") from None
            except (OSError, ValueError):
                raise SessionRankError(f"no Ray answers at {address}") from None
        yield
