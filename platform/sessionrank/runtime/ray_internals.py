"""Every private name of Ray that sessionrank uses. tests/runtime/test_ray_internals.py fails when one changes."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import parameter, ray_constants, services, utils, worker
from ray._private.authentication_test_utils import reset_auth_token_state
from ray.experimental import internal_kv

from sessionrank.errors import TransientError

HEAD_RESOURCE = "node:__internal_head__"
kv_put = internal_kv._internal_kv_put
kv_get = internal_kv._internal_kv_get
kv_list = internal_kv._internal_kv_list
kv_delete = internal_kv._internal_kv_del


def reread_network_settings() -> None:
    """If the caller imported Ray first, it has read the loopback and token variables already."""
    ray_constants.ENABLE_RAY_CLUSTER = False
    reset_auth_token_state()


def start_in(folder: Path, **options: Any) -> None:
    """Without the processes that serve a dashboard, an autoscaler or a terminal, which take seconds to start.

    The node's agent takes any free port. On Ray's fixed one, it would wait for every other Ray of this machine.
    """
    fewer: dict[str, Any] = {"no_monitor": True, "include_log_monitor": False, "dashboard_agent_listen_port": 0}
    lean = partial(parameter.RayParams, **fewer)
    try:
        with patch.object(parameter, "RayParams", lean), patch.object(services, "start_api_server", _no_dashboard):
            ray.init(address="local", _temp_dir=str(folder), **options)
    except Exception as error:  # on a machine that is too busy, Ray raises a bare one
        raise TransientError(f"Ray did not start: {str(error).strip().partition('\n')[0]}") from None


def started_by_this_process() -> bool:
    """False if this process joined a Ray that was running."""
    return bool(_node().is_head())


def logs_folder() -> Path:
    return Path(_node().get_logs_dir_path())


def usable_cpus() -> int:
    """Ray reads a container's quota, but not the cores that `taskset` or Slurm confine a process to."""
    return min(int(utils.get_num_cpus()), os.process_cpu_count() or 1)


def available_memory() -> int:
    """Within a container's limit."""
    return int(utils.estimate_available_memory())


def jobs_client(address: str, headers: Mapping[str, str]) -> Any:
    """A `JobSubmissionClient` whose requests time out. Ray's own waits for ever."""
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
            timeout = (4, 6 if endpoint == "/api/version" else 120)
            return super()._do_request(method, endpoint, timeout=timeout, **options)

    return Client(address, headers=dict(headers))


def serve_uses_haproxy() -> bool:
    from ray.serve._private.constants import RAY_SERVE_ENABLE_HA_PROXY

    return bool(RAY_SERVE_ENABLE_HA_PROXY)


def extend_haproxy(frontend: str, backend: str, backends: str) -> None:
    """Add lines to the template of HAProxy's configuration, in this process."""
    from ray.serve._private import haproxy

    template = vars(haproxy)["HAPROXY_CONFIG_TEMPLATE"]
    additions = {
        "    # Static routing based on path prefixes": frontend,
        "    # Enable HTTP connection reuse": backend,
        "backend default_backend": backends,
    }
    for line, added in additions.items():
        before, after = template.split(f"\n{line}", 1)  # the rules for gRPC come later
        template = f"{before}\n{added}{line}{after}"
    vars(haproxy)["HAPROXY_CONFIG_TEMPLATE"] = template


async def serve_host() -> str | None:
    from ray.serve.context import _get_global_client

    client: Any = _get_global_client()
    host: str | None = (await client._controller.get_http_config.remote()).host
    return host


def blocking_handle(deployment: str, application: str) -> Any:
    """Serve's throughput settings assume a caller with an event loop."""
    from ray import serve

    handle = serve.get_deployment_handle(deployment, application)
    handle._init(_run_router_in_separate_loop=True)
    return handle


def _no_dashboard(*given: object, **options: object) -> tuple[str, None]:
    """Its URL and its process."""
    return "", None


def _node() -> Any:
    return worker._global_node
