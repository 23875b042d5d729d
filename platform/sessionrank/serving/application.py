"""The Ray Serve application. A Serve config file names `sessionrank.serving.application:build`."""

import asyncio
import logging
import time
import uuid
from ipaddress import ip_address
from typing import Annotated, Any, cast

from pydantic import Field
from ray import serve

from sessionrank import storage
from sessionrank.config.plugins import register
from sessionrank.errors import SessionRankError
from sessionrank.runtime import cluster_kv, ray_internals
from sessionrank.runtime.resources import Capacity, widest
from sessionrank.serving import served_models
from sessionrank.serving.options import API_KEY, DEPLOYMENT, Options, api_key_digest
from sessionrank.serving.served_models import Entry, Slots
from sessionrank.serving.state import State

SYNC_SECONDS = 1.0
"""How often a replica looks for a promotion and shares its metrics."""
_STALE_SECONDS = 60


class Arguments(Options):
    models: Annotated[list[str], Field(min_length=1)]
    """`[NAME=]MODEL` words."""
    plugins: tuple[str, ...] = ()


def build(arguments: Arguments) -> serve.Application:
    for plugin in arguments.plugins:
        register(plugin)
    state = State.of(folders := served_models.named_folders(arguments.models), arguments.state)
    return application(state.read(folders), state, Options(**arguments.model_dump(exclude={"models", "plugins"})))


def _has_bert(slots: Slots) -> bool:
    return any(slot.current.task == "search" for slot in slots.values())


def plan(slots: Slots, options: Options, capacity: Capacity) -> tuple[int, int, int]:
    """The fewest and the most replicas, and the threads of each."""
    nodes, has_bert = capacity.nodes_for(options.gpus > 0), _has_bert(slots)
    room = sum(int(node.gpus / options.gpus) if options.gpus else node.cpus for node in nodes)
    usual = min(2, room if capacity.is_limit else 2, options.max_replicas or 2)
    least = options.replicas or (1 if has_bert else max(usual, 1))
    if capacity.is_limit and room < least:
        raise SessionRankError(f"the {'GPUs' if options.gpus else 'CPUs'} hold {room} replicas, not {least}")
    most = max(options.max_replicas or (room if options.gpus else room // 2), least)
    return least, most, widest(most, False, nodes).threads if has_bert else 1


def application(slots: Slots, state: State, options: Options) -> serve.Application:
    """Each replica holds every model with its ELM: a second deployment would cost four fifths of the throughput."""
    least, most, threads = plan(slots, options, Capacity.of_cluster())
    has_bert = _has_bert(slots)
    scaling = {"min_replicas": least, "max_replicas": most, "upscale_delay_s": 10}
    scaling["target_ongoing_requests"] = 4 if has_bert else 24
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name=DEPLOYMENT,
        ray_actor_options={"num_cpus": threads, "num_gpus": options.gpus},
        max_ongoing_requests=4 * options.max_queue * len(slots) + 64,  # the batchers shed load first, and say why
        max_queued_requests=1024,
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.2,
        logging_config={"enable_access_log": False, "log_level": "WARNING"},
        **({"autoscaling_config": scaling} if most > least else {"num_replicas": most}),
    )
    key = f"service/{uuid.uuid4().hex}"
    return cast(
        serve.Application, deployment.bind(key, served_models.to_json(slots), state, options, api_key_digest(), threads)
    )


class Replica:
    """The served models are listed in Ray's key-value store, where `promote` and new replicas find them."""

    async def __init__(  # type: ignore[misc]  # Serve awaits it
        self, key: str, first: dict[str, Any], state: State, options: Options, api_key: str | None, threads: int
    ) -> None:
        from sessionrank.serving.served_log import ServedLog
        from sessionrank.serving.service import Service

        host = await ray_internals.serve_host()
        if not (api_key or options.no_api_key or host == "localhost" or ip_address(host or "0.0.0.0").is_loopback):
            raise SessionRankError(f"Serve listens on {host}, so set {API_KEY}, or no_api_key")
        self._key, self._api_key, self._name = key, api_key, serve.get_replica_context().replica_id.unique_id
        self._state = state
        log = ServedLog(storage.path_of(options.log), self._name) if options.log else None
        self._service = Service(options.max_queue, "cuda" if options.gpus else "cpu", threads, log)
        self._changing = asyncio.Lock()
        cluster_kv.put(f"{key}/models", first, overwrite=False)
        await self.follow()
        self._keeper = asyncio.create_task(self._keep_up())

    def __serve_build_asgi_app__(self) -> Any:
        from sessionrank.serving.api import build_api

        return build_api(self._service, self._api_key, self._metrics)

    async def whereabouts(self) -> tuple[str, State]:
        """The key of the served models, and where they are kept for a restart."""
        return f"{self._key}/models", self._state

    async def stage(self, entry: Entry) -> str | None:
        """Why the model cannot be served, if it cannot."""
        try:
            async with self._changing:
                await self._service.stage(entry)
        except Exception as error:
            return str(error) if isinstance(error, SessionRankError) else repr(error)
        return None

    async def follow(self) -> None:
        async with self._changing:
            await self._service.follow(
                served_models.from_json(await asyncio.to_thread(cluster_kv.get, f"{self._key}/models"))
            )

    async def drain(self) -> None:
        self._service.draining = True

    async def __del__(self) -> None:  # Serve awaits it, once the last request is answered
        if hasattr(self, "_service"):
            await self._write_log(only_if_due=False)

    async def _keep_up(self) -> None:
        while True:
            for chore in (self._share_metrics, self.follow, self._write_log):
                try:
                    await chore()
                except Exception:
                    logging.getLogger("ray.serve").exception(f"{chore.__name__} failed; the loaded models go on.")
            await asyncio.sleep(SYNC_SECONDS)

    async def _write_log(self, only_if_due: bool = True) -> None:
        if self._service.log:
            await self._service.log.write(only_if_due)

    async def _share_metrics(self) -> None:
        await asyncio.to_thread(
            cluster_kv.put, f"{self._key}/metrics/{self._name}", [time.time(), self._service.metrics()]
        )

    async def _metrics(self) -> bytes:
        """Every page comes from the key-value store: one fresher than the rest would make counters seem to fall."""
        from sessionrank.serving.monitoring import joined

        def read() -> bytes:
            pages = {}
            for key in cluster_kv.keys(f"{self._key}/metrics/"):
                written, page = cluster_kv.get(key) or (0, "")
                if time.time() - written < _STALE_SECONDS:
                    pages[key.rpartition("/")[2]] = page
                else:
                    cluster_kv.delete(key)
            return joined(pages)

        await self._share_metrics()
        return await asyncio.to_thread(read)
