"""`serve`: the routes on Ray Serve."""

import os
import re
import signal
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ipaddress import ip_address
from typing import Any

from sessionrank.cluster.local import ray_session
from sessionrank.errors import SessionRankError
from sessionrank.progress import Progress
from sessionrank.serving.api import API_KEY, build_api
from sessionrank.serving.model import load
from sessionrank.serving.model_folder import open_model_folder


def serve(models: Sequence[str], host: str, port: int) -> None:
    """Serve `[NAME=]MODEL` words until SIGINT or SIGTERM."""
    progress = Progress()
    with serving(models, host, port, progress):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        progress.say(f"Serving on http://{host}:{port}, with documentation at /docs. Ctrl-C stops it.")
        try:
            while True:
                time.sleep(3600)
        except KeyboardInterrupt:
            pass


@contextmanager
def serving(models: Sequence[str], host: str, port: int, progress: Progress) -> Iterator[None]:
    paths = _named(models)
    address = _checked_address(host, port)
    with ray_session(progress):
        from ray import serve

        try:
            with progress.stage("Loading models"):
                logs = {"enable_access_log": False, "log_level": "WARNING"}
                serve.start(http_options={"host": address, "port": port}, logging_config=logs)
                ingress = serve.ingress(lambda: _load_api(paths))(_Ranker)
                serve.run(serve.deployment(max_ongoing_requests=64)(ingress).bind(), logging_config=logs)
            yield
        finally:
            serve.shutdown()


class _Ranker:
    """The deployment. Each replica builds its own application, with the models in it."""


def _load_api(paths: Mapping[str, str]) -> Any:
    models = {name: load(path) for name, path in paths.items()}
    for model in models.values():
        model.warm_up()
    return build_api(models)


def _named(models: Sequence[str]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for word in models:
        named = re.fullmatch(r"([\w.-]+)=(.+)", word)
        folder = open_model_folder(named[2] if named else word)
        name = named[1] if named else folder.manifest["model"]["name"]
        if name in paths:
            raise SessionRankError(f"two models are named {name}; give each its own as NAME=MODEL")
        paths[name] = str(folder.path)
    return paths


def _checked_address(host: str, port: int) -> str:
    try:
        family, *_, (address, *_) = socket.getaddrinfo("127.0.0.1" if host == "localhost" else host, port)[0]
        if not ip_address(address).is_loopback and not os.environ.get(API_KEY):
            raise SessionRankError(f"--host {host} can be reached from other machines, so set {API_KEY} first")
        socket.create_server((address, port), family=family).close()
    except OSError as error:
        raise SessionRankError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return str(address)
