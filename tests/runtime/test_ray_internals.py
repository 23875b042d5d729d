"""The private names of Ray still do what sessionrank takes them for, and stand in one module."""

import inspect
import re

import ray
from ray._private import ray_constants

from sessionrank.runtime import cluster_kv, ray_internals
from sessionrank.runtime.local import SETUP_HOOK
from sessionrank.runtime.resources import Capacity, live_nodes
from support import ROOT

PRIVATE = re.compile(r"\b(ray|serve)(\.\w+)*\._[a-z]|ray\.experimental|__internal|\b_temp_dir|\._(init|do_request)\b")


def test_no_other_module_uses_one():
    users = {file.name for file in (ROOT / "platform").rglob("*.py") if PRIVATE.search(file.read_text())}
    assert users == {"ray_internals.py"}


def test_those_of_the_core(shared_ray):
    assert ray_internals.started_by_this_process() and Capacity.of_cluster().one_machine
    assert live_nodes(ray_internals.HEAD_RESOURCE) == live_nodes()
    assert (ray_internals.logs_folder() / "raylet.out").exists()
    assert ray_internals.usable_cpus() >= ray.cluster_resources()["CPU"] and ray_internals.available_memory() > 1e8
    assert ray.get_runtime_context().gcs_address.startswith("127.0.0.1:")
    cluster_kv.put("probe/a", [1]), cluster_kv.put("probe/a", [2], overwrite=False)
    assert (cluster_kv.get("probe/a"), cluster_kv.keys("probe/")) == ([1], ["probe/a"])
    cluster_kv.delete("probe/")
    assert cluster_kv.get("probe/a") is None


def test_a_private_ray_starts_no_idle_process_and_takes_no_fixed_port(shared_ray):
    assert set(ray_internals._node().all_processes) <= {"gcs_server", "raylet", "reaper"}
    assert ray_internals._node().dashboard_agent_listen_port != ray_constants.DEFAULT_DASHBOARD_AGENT_LISTEN_PORT


def test_those_of_jobs_and_serve():
    """The tests of the cluster and of the service call them."""
    from ray.job_submission import JobSubmissionClient
    from ray.serve._private.controller import ServeController
    from ray.serve._private.handle_options import InitHandleOptionsBase
    from ray.serve.context import _get_global_client

    assert list(inspect.signature(JobSubmissionClient._do_request).parameters)[1:3] == ["method", "endpoint"]
    assert "_run_router_in_separate_loop" in InitHandleOptionsBase.__dataclass_fields__
    assert callable(_get_global_client) and callable(ServeController.get_http_config)
    assert ray_internals.serve_uses_haproxy() is False
    assert ray_constants.WORKER_PROCESS_SETUP_HOOK_ENV_VAR == SETUP_HOOK
