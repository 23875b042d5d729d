"""A cluster's Jobs API: running a command of this code there, and looking after it."""

import os
import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from sessionrank.config import plugins
from sessionrank.errors import SessionRankError
from sessionrank.runtime.local import environment, silenced
from sessionrank.runtime.ray_internals import jobs_client
from sessionrank.runtime.session import code_environment

DASHBOARD_SCHEMES = ("http://", "https://")
RUN = "sessionrank_run"
"""The key under which a job's metadata names its run folder."""
_FILES = "sessionrank_job"
"""A job's files travel as this package. Each new node unpacks a `working_dir` anew, and where nodes share Ray's
folder, that deletes it under the processes that run in it."""


class Jobs:
    def __init__(self, client: JobSubmissionClient) -> None:
        self._client = client

    def start(
        self,
        words: Sequence[str],
        files: Mapping[str, str] = {},
        metadata: Mapping[str, str] = {},
        variables: Mapping[str, str] = {},
    ) -> str:
        """Run `sessionrank WORDS` on the head, beside the `files` and with the plug-ins in use. Returns its id."""
        with tempfile.TemporaryDirectory(prefix="sessionrank-") as scratch:
            (folder := Path(scratch, _FILES)).mkdir()
            for name, text in {"__init__.py": "", **files}.items():
                Path(folder, name).write_text(text, "utf-8")
            for plugin in plugins.in_use.values():
                name = Path(plugin.file).with_suffix(".py").name if plugin.file else plugin.module
                words = [*words, "--plugin", f"plug-ins/{name}" if plugin.source else name]
                if plugin.source:
                    Path(folder, "plug-ins").mkdir(exist_ok=True)
                    Path(folder, "plug-ins", name).write_text(plugin.source, "utf-8")
            shipped = code_environment(variables)
            shipped["py_modules"].append(str(folder))
            where = shlex.join(["python", "-c", f"import {_FILES}; print({_FILES}.__path__[0])"])
            command = f'cd "$({where})" && exec {shlex.join(["python", "-m", "sessionrank", *words])}'
            return self._client.submit_job(entrypoint=command, runtime_env=shipped, metadata=dict(metadata))

    def runs(self) -> list[JobDetails]:
        """The jobs that `submit` started, oldest first."""
        ours = (job for job in self._client.list_jobs() if RUN in (job.metadata or {}))
        return sorted(ours, key=lambda job: job.start_time or 0)

    def find(self, name: str) -> JobDetails:
        """By its id, or the latest for a run folder."""
        for job in reversed(self.runs()):
            if name.rstrip("/") in (job.submission_id, (job.metadata or {})[RUN]):
                return job
        raise SessionRankError(f"the cluster has no sessionrank job {name}; `sessionrank status` lists them")

    def log(self, job: str, follow: bool) -> Iterator[str]:
        """The log in pieces, and with `follow` until the job has ended."""
        shown = 0
        while True:
            ended = not follow or self._client.get_job_status(job).is_terminal()
            text = self._client.get_job_logs(job)
            yield text[shown:]
            shown = len(text)
            if ended:
                return
            time.sleep(1)

    def failure(self, job: str) -> str | None:
        """Why a job that has ended did not succeed."""
        details = self._client.get_job_info(job)
        if details.status == JobStatus.SUCCEEDED or not details.status.is_terminal():
            return None
        lines = self._client.get_job_logs(job).splitlines()
        ours = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        if details.status == JobStatus.STOPPED:
            return f"{job} was stopped"
        return (ours or lines or [str(details.message)])[-1]

    def stop(self, job: str) -> None:
        self._client.stop_job(job)
        deadline = time.monotonic() + 60
        while not self._client.get_job_status(job).is_terminal():
            if time.monotonic() > deadline:
                raise SessionRankError(f"{job} was told to stop, but has not after a minute")
            time.sleep(0.3)


@contextmanager
def jobs_at(address: str) -> Iterator[Jobs]:
    """`address` is the URL of the cluster's dashboard. A wrong one, or a wrong token, is named within seconds."""
    if not address.startswith(DASHBOARD_SCHEMES):
        raise SessionRankError("--address should be the URL of the cluster's dashboard, such as http://127.0.0.1:8265")
    token = _token()
    with silenced():
        try:
            yield Jobs(_connect(address, {"Authorization": f"Bearer {token}"} if token else {}))
        except AuthenticationError:
            cause = "refuses this token" if token else "needs a token"
            raise SessionRankError(f"{address} {cause}; set RAY_AUTH_TOKEN, or put it in ~/.ray/auth_token") from None
        except requests.RequestException as error:
            raise SessionRankError(f"lost the connection to {address}: {type(error).__name__}") from None


def _connect(address: str, headers: dict[str, str]) -> JobSubmissionClient:
    try:
        with environment({"RAY_API_SERVER_ADDRESS": address}):  # Ray lets its variables overrule the argument
            return cast(JobSubmissionClient, jobs_client(address, headers))
    except AuthenticationError:
        raise
    except (OSError, RuntimeError, ValueError, KeyError):
        raise SessionRankError(f"no Ray dashboard answers at {address}") from None


def _token() -> str:
    """From where Ray keeps it."""
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token")
    return (os.environ.get("RAY_AUTH_TOKEN") or (file.read_text() if file.is_file() else "")).strip()
