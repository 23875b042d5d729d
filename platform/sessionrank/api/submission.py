"""`submit`: a job and its local inputs, made ready for a cluster that shares only a bucket with this machine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sessionrank import storage
from sessionrank.api.inheritance import inheriting_job
from sessionrank.api.runs import check_job
from sessionrank.api.uploads import kept
from sessionrank.artifacts.model_folder import open_model_folder
from sessionrank.artifacts.run_folder import check_owner
from sessionrank.config import settings
from sessionrank.config.job import Job, load_job
from sessionrank.data.lists.letor import sizes_file
from sessionrank.data.tables.files import find_files, partition_folders
from sessionrank.errors import SessionRankError
from sessionrank.logger import Logger
from sessionrank.runtime.jobs import RUN, jobs_at


def submit(
    job: Job | Mapping[str, Any] | storage.PathLike | None,
    out: storage.PathLike,
    address: str,
    overrides: settings.Overrides = (),
    *,
    shared: bool = False,
    quiet: bool = False,
) -> str:
    """Start `run` on the cluster whose dashboard is at `address`, and return the job's id. Again, it resumes.

    Local inputs are uploaded to `out`, unless they are `shared`: every node sees them under the same paths.
    """
    with jobs_at(address) as jobs:
        folder = storage.reach(out)
        if not (shared or storage.is_remote(folder)):
            raise SessionRankError(f"the cluster cannot see {folder}; use --out s3://BUCKET/RUN, or --shared if it can")
        checked = inheriting_job(job, overrides)
        check_job(checked)
        check_owner(folder, checked, None)
        if running := [j for j in jobs.runs() if (j.metadata or {})[RUN] == str(folder) and not j.status.is_terminal()]:
            raise SessionRankError(f"{folder} is in use by the job {running[0].submission_id}")
        if not shared:
            checked = _with_uploads(checked, folder, Logger(quiet))
        return jobs.start(
            ["run", "job.yaml", "--out", str(folder)], {"job.yaml": checked.to_yaml()}, {RUN: str(folder)}
        )


def _with_uploads(job: Job, folder: Path, logger: Logger) -> Job:
    values = dict(settings.flattened(job.model_dump(mode="json")))
    local = {key: values[key] for key in (*settings.PATH_KEYS, *settings.NAMES_OR_FOLDERS) if values.get(key)}
    local = {key: path for key, path in local.items() if Path(path).is_absolute()}
    if "data.cache" in local:
        raise SessionRankError(f"the cluster cannot see data.cache={local['data.cache']}; put it on S3")
    if "train.init_from" in local:
        local["train.init_from"] = str(open_model_folder(local["train.init_from"]).path)
    with logger.stage("Uploading inputs"):
        return load_job(job, [f"{key}={_uploaded(key, path, folder)}" for key, path in local.items()])


def _uploaded(key: str, path: str, folder: Path) -> Path:
    found = find_files(path)
    files = sorted({Path(name) for file in found for name in (file, sizes_file(file)) if name})
    target = kept(key, files, folder, {named for file in files for named in partition_folders(file, path)})
    return target / Path(path).name if found == [path] else target
