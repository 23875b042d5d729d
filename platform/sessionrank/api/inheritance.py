"""A job that starts from an earlier model takes that model's settings, except where it names its own."""

from collections.abc import Mapping
from typing import Any

from sessionrank import storage
from sessionrank.artifacts.model_folder import WEIGHTS, open_model_folder
from sessionrank.config import settings
from sessionrank.config.job import Job, given_settings, load_job
from sessionrank.config.plugins import plugin_for


def inheriting_job(job: Job | Mapping[str, Any] | storage.PathLike | None, overrides: settings.Overrides) -> Job:
    given = given_settings(job, overrides)
    values = dict(settings.flattened(given))
    if not isinstance(earlier := values.get("train.init_from"), str) or given.get("task", "recommend") != "recommend":
        return load_job(given)
    manifest = open_model_folder(earlier).manifest
    if manifest["task"] != "recommend" or WEIGHTS not in manifest["files"]:
        return load_job(given)  # to be refused with the task's reason
    inherited = {"data": manifest["data"]} | manifest.get("settings", {})  # format 1 has only the first
    if values.get("model.name", manifest["model"]["name"]) == manifest["model"]["name"]:
        plugin_for(manifest)
        inherited["model"] = manifest["model"]
    for key in settings.PATH_KEYS:  # a model folder names nothing that a run would open
        section, _, name = key.partition(".")
        inherited.get(section, {}).pop(name, None)
    return load_job(settings.merged(inherited, given))
