"""`serve`: the application on a private Ray until it is told to stop, or on a cluster for good."""

import math
import os
import socket
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from pathlib import Path

from sessionrank import storage
from sessionrank.artifacts.model_folder import ModelFolder
from sessionrank.errors import SessionRankError, TransientError
from sessionrank.logger import Logger
from sessionrank.runtime.local import CONTACT, contact_details
from sessionrank.runtime.session import ray_session
from sessionrank.serving import front_door
from sessionrank.serving.options import API_KEY, DEPLOYMENT, Options, api_key_digest
from sessionrank.serving.promotion import replicas_handle
from sessionrank.serving.served_models import named_folders
from sessionrank.serving.state import State

WAIT_MINUTES = 20
"""For the nodes of the first replicas."""
DRAIN_SECONDS = 2.0
"""After SIGTERM, requests are still taken for this long, while `/readyz` says to send no more."""


def serve_here(models: Sequence[str], host: str, port: int, options: Options) -> None:
    """Serve `[NAME=]MODEL` words until SIGINT or SIGTERM."""
    logger, folders, address = Logger(), named_folders(models), _free_address(host, port, options)
    with ray_session(logger, partial(_haproxy_settings, address, options), may_join=False) as private:
        from ray import serve

        assert private
        _deploy(folders, address, port, options, private / "models", logger)
        storage.write_json(private / CONTACT, contact_details() | {"port": port})
        with suppress(KeyboardInterrupt):
            logger.say(f"Serving on http://{host}:{port}, with documentation at /docs. Ctrl-C stops it.")
            while True:
                time.sleep(3600)
        replicas_handle().broadcast("drain").results(timeout_s=5, return_exceptions=True)
        time.sleep(DRAIN_SECONDS)
        serve.delete(DEPLOYMENT)  # returns once the replicas have answered all that they hold


def serve_on_cluster(models: Sequence[str], host: str, port: int, options: Options) -> str:
    """Deploy on the Ray that this process is connected to, and leave the service running."""
    from sessionrank.runtime.ray_internals import serve_uses_haproxy

    if serve_uses_haproxy() and host != "0.0.0.0":
        raise SessionRankError("this cluster's HAProxy must reach the replicas on every node, so use --host 0.0.0.0")
    with ray_session():
        _deploy(named_folders(models), host, port, options, None, Logger())
    return f"Serving on http://{host}:{port} of the head, and of each node with a replica."


def require_key(host: str, options: Options) -> None:
    with suppress(ValueError):
        if host == "localhost" or ip_address(host).is_loopback:
            return
    if not (api_key_digest() or options.no_api_key):
        raise SessionRankError(f"--host {host} can be reached from other machines, so set {API_KEY}, or --no-api-key")


def _deploy(
    folders: Mapping[str, ModelFolder], host: str, port: int, options: Options, copies: Path | None, logger: Logger
) -> None:
    from ray import serve
    from ray.exceptions import RayError
    from ray.serve.exceptions import RayServeException

    from sessionrank.runtime.resources import Capacity, Placement
    from sessionrank.runtime.waiting import watching_nodes
    from sessionrank.serving.application import application, plan

    slots = (state := State.of(folders, options.state, port if copies else None)).read(folders, copies)
    for name, slot in slots.items():
        if name not in folders or slot.trial or slot.current.version != folders[name].version:
            logger.say(f"As last promoted, {name} serves {slot}. That is kept in {state.folder}.")
    if options.log:
        _require_writable(storage.reach(options.log))
    least, _, threads = plan(slots, options, Capacity.of_cluster())
    needed = Placement(math.ceil(least * (options.gpus or 1)), threads, options.gpus > 0)
    logs = {"enable_access_log": False, "log_level": "WARNING"}
    with logger.stage("Loading models"):
        try:
            with watching_nodes(needed, WAIT_MINUTES, logger.say):
                serve.start(http_options={"host": host, "port": port}, logging_config=logs)
                serve.run(application(slots, state, options), name=DEPLOYMENT, logging_config=logs)
        except TransientError:
            serve.delete(DEPLOYMENT)  # else it would go on asking for nodes
            raise TransientError(f"the service needs {needed}, which did not come in {WAIT_MINUTES} minutes") from None
        except (RuntimeError, TimeoutError, RayError, RayServeException) as error:
            cause = str(error).strip().rpartition("\n")[2]  # a traceback ends with it
            raise TransientError(f"the service did not start: {cause.rstrip('.')}") from None


def _require_writable(folder: Path) -> None:
    try:
        storage.write_json(probe := folder / f".{uuid.uuid4().hex}", True)
        storage.remove(probe)
    except OSError as error:
        raise SessionRankError(f"--log {folder} cannot be written: {error.strerror or error}") from None


def _haproxy_settings(host: str, options: Options, private: Path) -> dict[str, str]:
    """HAProxy is much faster than Serve's default proxy. It reaches replicas on loopback, on Linux."""
    if sys.platform != "linux" or host not in ("127.0.0.1", "0.0.0.0"):
        return {}
    files = ("CONFIG_FILE_LOC", "SOCKET_PATH", "SERVER_STATE_FILE", "EXPORTER_SOCKET_PATH", "METRICS_SOCKET_PATH")
    settings = {f"HAPROXY_{name}": str(private / f"haproxy-{number}") for number, name in enumerate(files)}
    settings |= {name: str(_free_port()) for name in ("HAPROXY_METRICS_PORT", "FALLBACK_PROXY_HTTP_PORT")}
    settings |= {
        "ENABLE_HA_PROXY": "1",
        "THROUGHPUT_OPTIMIZED": "1",
        "HAPROXY_SERVER_STATE_BASE": str(private),
        "HAPROXY_LOG_TARGET": "127.0.0.1:9",  # not this machine's syslog
        "HAPROXY_METRICS_ENABLED": "0",  # a Python process would parse a line for each request
        "HAPROXY_NBTHREAD": str(min(max(len(os.sched_getaffinity(0)) // 4, 1), 4)),
        "HAPROXY_RETRY_ON": "conn-failure empty-response",  # ranking changes nothing, so it is safe to ask again
        "DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "1",
    }
    return {f"RAY_SERVE_{name}": value for name, value in settings.items()} | front_door.variables(options.max_queue)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def _free_address(host: str, port: int, options: Options) -> str:
    try:
        family, *_, (address, *_) = socket.getaddrinfo("127.0.0.1" if host == "localhost" else host, port)[0]
        require_key(str(address), options)
        socket.create_server((address, port), family=family).close()
    except OSError as error:
        raise SessionRankError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return str(address)
