"""Rules that Serve's HAProxy applies before a request costs any Python: health, overload, and no service at all."""

import json
import os

from sessionrank.runtime.local import SETUP_HOOK

ROOM = "SESSIONRANK_MAX_QUEUE"
REFUSED_HEADER = "x-sessionrank-refused"
"""It tells a replica how many requests to this route HAProxy has refused since the last that it passed on."""
REFUSAL_SECONDS = 0.1
"""A 503 waits so long, or clients that retry at once would leave the model no time."""
_QUICK = "{ path /v1/recommend /v1/similar /v1/rerank }"
_EACH_APPLICATION = "{{%- for backend in backends %}}{{% set name = backend.name %}}\n{}\n{{%- endfor %}}"


def variables(max_queue: int) -> dict[str, str]:
    """For the processes of the Ray job that starts Serve."""
    return {SETUP_HOOK: f"{__name__}.install", ROOM: str(max_queue)}


def is_installed() -> bool:
    return ROOM in os.environ and os.environ.get("RAY_SERVE_ENABLE_HA_PROXY") == "1"


def install() -> None:
    if is_installed():
        from sessionrank.runtime.ray_internals import extend_haproxy

        extend_haproxy(*rules(int(os.environ[ROOM])))


def rules(max_queue: int) -> tuple[str, str, str]:
    """Templates for the frontend, for each application's backend, and for further backends."""
    routing = f"""\
    http-request set-var(txn.room) nbsrv({{{{ name }}}}),mul({max_queue}) if is_{{{{ name }}}}
    use_backend unavailable if is_{{{{ name }}}} {{ var(txn.room) -m int eq 0 }}
    use_backend overloaded if is_{{{{ name }}}} {_QUICK} {{ path,table_conn_cur(in_hand),sub(txn.room) ge 0 }}"""
    frontend = f"""\
    http-request return status 200 {_json(status="ok")} if {{ path /healthz }}
{_EACH_APPLICATION.format(routing)}
    {{% if not backends %}}use_backend unavailable{{% endif %}}
"""
    # Serve's own proxy stands in while there is no replica, and may not know the route. Our 404s are JSON.
    backend = f"""\
    http-request track-sc0 path table in_hand if {_QUICK}
    http-request track-sc1 path table overloaded if {_QUICK}
    http-request del-header {REFUSED_HEADER}
    http-request set-header {REFUSED_HEADER} %[sc1_clr_gpc0] if {_QUICK} {{ sc1_get_gpc0 gt 0 }}
    http-request set-header x-request-disconnect-disabled ?1 if {_QUICK}
    http-response set-status 503 if {{ status 404 }} {{ res.hdr(content-type) -m beg text/plain }}
"""
    backends = f"""\
backend in_hand
    stick-table type string len 32 size 16 store conn_cur
backend overloaded
    stick-table type string len 32 size 16 store gpc0
    tcp-request inspect-delay {round(1000 * REFUSAL_SECONDS)}ms
    tcp-request content accept if WAIT_END
    http-request track-sc1 path
    http-request sc-inc-gpc0(1)
    http-request return status 503 {_json(detail="overloaded: the queue is full")} hdr Retry-After 1
backend unavailable
    http-request tarpit status 503 {_json(detail="no model is loaded")} hdr Retry-After 1
    timeout tarpit 1ms
"""  # a tarpit ends the connection, which would else stay with this HAProxy after one that has the routes replaces it
    return frontend, backend, backends


def _json(**body: str) -> str:
    return f"content-type application/json string '{json.dumps(body, separators=(',', ':'))}'"
