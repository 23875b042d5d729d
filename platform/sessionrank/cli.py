"""The command line. Each command imports what it needs, so `--help` is quick."""

import atexit
import gc
import json
import os
import signal
import sys
import threading
from typing import Annotated, Any, Literal

import typer

import sessionrank
from sessionrank.errors import SessionRankError, user_error

app = typer.Typer(
    help="Turn session logs into a ranking service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Words = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Job keys to set.")]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A model folder, or the run that holds one.")]
JobWords = Annotated[
    list[str] | None, typer.Argument(metavar="[JOB.yaml] [KEY=VALUE]...", help="A job file, and keys to set.")
]
Dashboard = Annotated[
    str, typer.Option(metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="The URL of the cluster's dashboard.")
]
JobName = Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or its run folder.")]
Cluster = Annotated[
    str | None, typer.Option(metavar="RAY", help="A cluster's dashboard URL or, on one of its nodes, `auto`.")
]
_DASHBOARD = "http://127.0.0.1:8265"


def _register(plugins: list[str] | None) -> None:
    for plugin in plugins or ():
        sessionrank.register(plugin)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"sessionrank {sessionrank.__version__}")
        raise typer.Exit


Plugins = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", callback=_register, help="A .py file, or a module, with models of your own."),
]


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print it.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder.")],
    words: JobWords = None,
    plugin: Plugins = None,
) -> None:
    """Prepare, tune, train, evaluate and save a model. The same command again resumes."""
    job, overrides = _job_and_overrides(words)
    typer.echo(repr(sessionrank.run(job, out, overrides)))


@app.command()
def submit(
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder, on S3.")],
    words: JobWords = None,
    address: Dashboard = _DASHBOARD,
    shared: Annotated[bool, typer.Option("--shared", help="Every node sees this machine's paths.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the log, and fail if the job does.")] = False,
    plugin: Plugins = None,
) -> None:
    """Run a job on a cluster, and print its id. The same command again resumes."""
    job, overrides = _job_and_overrides(words)
    typer.echo(name := sessionrank.submit(job, out, address, overrides, shared=shared))
    if wait:
        logs(name, address, follow=True)


@app.command()
def status(
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help="A job's id, or its run folder.")] = None,
    address: Dashboard = _DASHBOARD,
) -> None:
    """Show the state of a submitted job, or of all."""
    from sessionrank.runtime.jobs import RUN, jobs_at

    with jobs_at(address) as jobs:
        for found in [jobs.find(job)] if job else jobs.runs():
            cause = jobs.failure(str(found.submission_id)) if found.status == "FAILED" else ""
            typer.echo(f"{found.submission_id}  {found.status.value}  {(found.metadata or {})[RUN]}  {cause}".rstrip())


@app.command()
def logs(
    job: JobName,
    address: Dashboard = _DASHBOARD,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the job ends. Fail if it does.")] = False,
) -> None:
    """Print a submitted job's log."""
    from sessionrank.runtime.jobs import jobs_at

    with jobs_at(address) as jobs:
        name = str(jobs.find(job).submission_id)
        for text in jobs.log(name, follow):
            typer.echo(text, nl=False)
        if follow and (cause := jobs.failure(name)):
            raise SessionRankError(cause)


@app.command()
def stop(job: JobName, address: Dashboard = _DASHBOARD) -> None:
    """Stop a submitted job. Submitting it again resumes it."""
    from sessionrank.runtime.jobs import jobs_at

    with jobs_at(address) as jobs:
        jobs.stop(name := str(jobs.find(job).submission_id))
        typer.echo(f"{name}  {jobs.find(name).status.value}")


@app.command()
def inspect(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A log: file, folder or glob.")],
    words: Words = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how a click log is read, or with task=search or task=rerank their input. Ray is not started."""
    found = sessionrank.inspect(file, words or [])
    if as_json:
        typer.echo(json.dumps(found, indent=2))
        return
    for key, value in found.items():
        if key != "preview":
            typer.echo(f"{key:<9} {json.dumps(value, ensure_ascii=False)}")
    for session in found["preview"]:
        more = f" and {len(session['items']) - 10:,} more" if len(session["items"]) > 10 else ""
        typer.echo(f"session {session['session']!r}: {session['items'][:10]}{more}")


@app.command()
def predict(
    model: ModelPath,
    requests: Annotated[str, typer.Argument(metavar="REQUESTS", help="JSON Lines or Parquet.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="Parquet if it ends in .parquet, else JSON Lines.")],
    k: Annotated[int | None, typer.Option(help="Length of the list where a request gives none.")] = None,
    device: Annotated[str, typer.Option(help="Where the network runs, such as cuda.")] = "cpu",
    plugin: Plugins = None,
) -> None:
    """Rank a file of requests."""
    typer.echo(f"{sessionrank.predict(model, requests, out, k, device=device):,} replies in {out}")


@app.command()
def update(
    model: ModelPath,
    items: Annotated[str, typer.Option(metavar="FILE", help="New and changed rows of the item table.")],
    out: Annotated[str, typer.Option(metavar="MODEL2", help="The model folder to write.")],
    words: Words = None,
    plugin: Plugins = None,
) -> None:
    """Give a model new items, prices and stock, without training."""
    done = sessionrank.update(model, items, out, words or [])
    left_out = "".join(f"; {count:,} left out ({reason})" for reason, count in done["skipped"].items())
    typer.echo(f"{done['added']:,} new and {done['changed']:,} known items in {out}{left_out}")


@app.command()
def export(
    model: ModelPath,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")],
    k: Annotated[int, typer.Option(help="Similar items for each. 0 leaves them out.")] = 20,
    plugin: Plugins = None,
) -> None:
    """Write a model's item vectors, and each item's most similar ones, as Parquet."""
    typer.echo(sessionrank.export(model, out, k))


@app.command()
def evaluate(
    model: ModelPath,
    data: Annotated[str, typer.Argument(metavar="DATA", help="Data that the model was not trained on.")],
    words: Words = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Where to write metrics.json.")] = None,
    plugin: Plugins = None,
) -> None:
    """Evaluate a saved model on new data."""
    typer.echo(repr(sessionrank.evaluate(model, data, out, words or [])))


@app.command()
def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN RUN...", help="Each is tested against the first.")],
    metric: Annotated[list[str] | None, typer.Option(help="May be repeated. By default the two main ones.")] = None,
    system: Annotated[str, typer.Option(help="Such as first_stage.")] = "final",
    form: Annotated[Literal["text", "markdown", "csv"], typer.Option("--format")] = "text",
) -> None:
    """One table over runs on the same test data, with paired tests over sessions, adjusted by Holm's method."""
    from sessionrank.evaluation.table import comparison_csv, comparison_text

    rows = sessionrank.compare(runs, metric or (), system)
    typer.echo(comparison_csv(rows) if form == "csv" else comparison_text(rows, form == "markdown"), nl=False)


@app.command()
def serve(
    models: Annotated[list[str], typer.Argument(metavar="[NAME=]MODEL...", help="Model or run folders.")],
    host: Annotated[str, typer.Option(help="Any but loopback needs SESSIONRANK_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    address: Cluster = None,
    replicas: Annotated[int | None, typer.Option(min=1, help="The fewest. By default two, or one with BERT.")] = None,
    max_replicas: Annotated[int | None, typer.Option(min=1, help="By default one for two cores.")] = None,
    gpus: Annotated[float, typer.Option(min=0, max=1, help="The share of a GPU for each replica.")] = 0,
    max_queue: Annotated[int, typer.Option(min=1, help="Requests that may wait for a model in a replica.")] = 256,
    no_api_key: Annotated[bool, typer.Option("--no-api-key", help="Let anyone who reaches the host in.")] = False,
    state: Annotated[str | None, typer.Option(metavar="DIR", help="Where promotions are kept for a restart.")] = None,
    log: Annotated[str | None, typer.Option(metavar="DIR", help="Log what is served, for `run` to read.")] = None,
    plugin: Plugins = None,
) -> None:
    """Serve models over HTTP: here until Ctrl-C, or on a cluster for good."""
    from sessionrank.serving import server
    from sessionrank.serving.options import Options
    from sessionrank.storage import path_of

    sizes: Any = {"replicas": replicas, "max_replicas": max_replicas, "gpus": gpus, "max_queue": max_queue}
    options = Options(**sizes, no_api_key=no_api_key, state=state, log=log and str(path_of(log)))
    if address:
        from sessionrank.serving import remote

        typer.echo(remote.serve(address, models, host, port, options), err=True)
    else:
        server.serve_here(models, host, port, options)


@app.command()
def promote(
    model: Annotated[str | None, typer.Argument(metavar="[NAME=]MODEL", help="With --rollback, only [NAME].")] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="End the trial, or go back one promotion.")] = False,
    share: Annotated[float, typer.Option(help="Try it on this share of the sessions.")] = 1,
    force: Annotated[bool, typer.Option("--force", help="Even if it is worse, or has other items.")] = False,
    port: Annotated[int | None, typer.Option(help="Picks one of several services on this machine.")] = None,
    address: Cluster = None,
    plugin: Plugins = None,
) -> None:
    """Move a running service to another model, with no restart."""
    from sessionrank.serving.promotion import Promotion, promote_here

    promotion = Promotion(model, rollback, share, force)
    if address:
        from sessionrank.serving import remote

        typer.echo(remote.promote(address, promotion))
    else:
        typer.echo(promote_here(promotion, port))


@app.command()
def simulate(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The file to write.")],
    sessions: Annotated[int, typer.Option(min=1, max=50_000_000)] = 6000,
    items: Annotated[int, typer.Option(min=20, max=10_000_000, help="In the shop.")] = 600,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    catalogue: Annotated[str | None, typer.Option(metavar="FILE", help="Also write an item table.")] = None,
    search: Annotated[bool, typer.Option("--search", help="A search log, as JSON Lines.")] = False,
) -> None:
    """Write a simulated shop's click log as CSV, or a simulated search log, to try things on."""
    from sessionrank.data.search.simulation import write_search_log, write_shop_searches
    from sessionrank.data.simulation import shop_items, shop_log, with_event_types, write_csv
    from sessionrank.storage import creating, reach

    with creating(reach(file)) as draft:
        if search and catalogue:
            with creating(reach(catalogue)) as table:
                write_shop_searches(draft, table, sessions, seed)
        elif search:
            write_search_log(draft, sessions, seed)
        elif catalogue:
            with creating(reach(catalogue)) as table:
                write_csv(shop_items(items, seed), table)
            write_csv(with_event_types(shop_log(sessions, items, seed), seed), draft)
        else:
            write_csv(shop_log(sessions, items, seed), draft)
    typer.echo(f"{sessions:,} simulated sessions in {file}")


def _job_and_overrides(words: list[str] | None) -> tuple[str | None, list[str]]:
    if words and ("=" not in words[0] or "/" in words[0].partition("=")[0]):
        return words[0], words[1:]
    return None, words or []


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # it would print its uncollected objects as leaks
        gc.freeze()


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that is raised in a destructor, even if it is a Ctrl-C."""
    if isinstance(lost.exc_value, KeyboardInterrupt):
        (timer := threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))).daemon = True
        timer.start()
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    """SIGTERM ends a command as Ctrl-C does, which frees its run folder."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # Ray starts a job with it blocked
    sys.unraisablehook = _repeat_lost_interrupt
    # The libraries make a million lasting objects, which Python would search for garbage as they load, and at exit.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    try:
        app()
    except Exception as error:
        if not (plain := error if isinstance(error, OSError) else user_error(error)):
            raise
        typer.echo(f"error: {getattr(plain, 'cause', plain)}", err=True)  # a worker's error holds its traceback
        sys.exit(1)
