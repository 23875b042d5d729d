"""`serve` and `promote` with `--address`."""

from collections.abc import Mapping, Sequence

from sessionrank import storage
from sessionrank.artifacts.model_folder import open_model_folder
from sessionrank.config.plugins import plugin_for
from sessionrank.errors import SessionRankError
from sessionrank.runtime.jobs import DASHBOARD_SCHEMES, jobs_at
from sessionrank.runtime.session import joined
from sessionrank.serving import front_door, promotion
from sessionrank.serving.options import API_KEY_DIGEST, Options, api_key_digest
from sessionrank.serving.served_models import named_folders, split_name
from sessionrank.serving.server import require_key, serve_on_cluster


def serve(address: str, models: Sequence[str], host: str, port: int, options: Options) -> str:
    require_key(host, options)
    if address.startswith(DASHBOARD_SCHEMES):
        given = {"host": host, "port": port} | options.model_dump(exclude_defaults=True)
        flags = [f"--{name.replace('_', '-')}" + f"={value}" * (value is not True) for name, value in given.items()]
        return _run_on_head(address, ["serve", *models, *flags], models, front_door.variables(options.max_queue))
    named_folders(models)  # finds the plug-ins that the nodes must be sent
    with joined(address, front_door.variables(options.max_queue)):
        return serve_on_cluster(models, host, port, options)


def promote(address: str, wanted: promotion.Promotion) -> str:
    if address.startswith(DASHBOARD_SCHEMES):
        words = [wanted.word] if wanted.word else []
        flags = [f"--share={wanted.share}", *["--rollback"] * wanted.rollback, *["--force"] * wanted.force]
        return _run_on_head(address, ["promote", *words, *flags], [] if wanted.rollback else words)
    with joined(address):
        return promotion.promote(wanted)


def _run_on_head(address: str, words: Sequence[str], models: Sequence[str], variables: Mapping[str, str] = {}) -> str:
    """Run a command of ours through the Jobs API, and return the line that says what it did."""
    for _, path in map(split_name, models):
        if not storage.is_remote(path):
            raise SessionRankError(f"the cluster cannot see {path}; put the model on S3")
        plugin_for(open_model_folder(path).manifest)
    with jobs_at(address) as jobs:
        job = jobs.start([*words, "--address", "auto"], variables={API_KEY_DIGEST: api_key_digest() or "", **variables})
        log = "".join(jobs.log(job, follow=True))
        if cause := jobs.failure(job):
            raise SessionRankError(cause)
        return "\n".join(line for line in log.splitlines() if line.startswith("Serving on") or " serves " in line)
