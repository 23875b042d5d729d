"""The HTTP routes of a service, as a FastAPI application. None of them names a path or changes anything."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NotRequired, TypedDict, get_args

from fastapi import FastAPI, HTTPException, Request
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from sessionrank.data.requests import MAX_REQUEST_BYTES
from sessionrank.errors import SessionRankError
from sessionrank.serving.batching import OverloadedError
from sessionrank.serving.front_door import REFUSAL_SECONDS, REFUSED_HEADER
from sessionrank.serving.options import key_digest
from sessionrank.serving.served_models import Slot, Slots
from sessionrank.serving.service import Service
from sessionrank.tasks import model_type
from sessionrank.tasks.model import Reply, validated
from sessionrank_models.registry import TaskName

_TOO_LARGE = f"a request may have at most {MAX_REQUEST_BYTES:,} bytes"
_REFUSALS = {
    401: "The API key is missing or wrong",
    404: "No such model is served",
    413: "The body is too large",
    422: "The request is malformed, or past a limit",
    503: "The queue is full; try again after `Retry-After` seconds",
}
Route = Callable[[Request], Awaitable[Response]]


class Refusal(TypedDict):
    detail: str


class Listing(TypedDict):
    name: str
    task: str
    version: str
    trial: NotRequired[str]
    share: NotRequired[float]


def _listing(name: str, slot: Slot) -> Listing:
    listing = Listing(name=name, task=slot.current.task, version=slot.current.version)
    if slot.trial:
        listing["trial"], listing["share"] = slot.trial.version, slot.share
    return listing


def build_api(service: Service, api_key: str | None, metrics: Callable[[], Awaitable[bytes]]) -> FastAPI:
    """`api_key` is a `key_digest`."""
    api = FastAPI(title="sessionrank", version="1", description="Next-item recommendation, search and re-ranking.")
    guarded: dict[str, Any] = {"security": [{"key": []}]} if api_key else {}
    refusals: Any = {status: {"model": Refusal, "description": text} for status, text in _REFUSALS.items()}

    def authorise(http: Request) -> None:
        if api_key:
            scheme, _, given = http.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(key_digest(given), api_key):
                challenge = {"WWW-Authenticate": "Bearer"}
                raise HTTPException(401, "send the API key as `Authorization: Bearer KEY`", challenge)

    routes: dict[str, Route] = {}
    for task in get_args(TaskName):  # a promotion may bring any task
        for path, request_type in ((task, model_type(task).request_type), *model_type(task).other_routes):
            schema = _inlined(request_type.model_json_schema())
            content = {"application/json": {"schema": schema, "example": schema["examples"][0]}}
            extra = guarded | {"requestBody": {"required": True, "content": content}}
            route = routes[f"/v1/{path}"] = _route(service, task, path, request_type, authorise)
            api.post(f"/v1/{path}", name=path, response_model=Reply, responses=refusals, openapi_extra=extra)(route)

    @api.get("/v1/models", responses={401: refusals[401]}, openapi_extra=guarded)
    async def list_models(http: Request) -> dict[str, list[Listing]]:
        authorise(http)
        return {"models": [_listing(name, slot) for name, slot in service.slots.items()]}

    @api.get("/healthz")
    async def health() -> dict[str, str]:
        """The replica is alive."""
        return {"status": "ok"}

    @api.get("/readyz", responses={503: {"model": Refusal, "description": "The service is shutting down"}})
    async def readiness() -> dict[str, str]:
        """Its models are loaded, and it wants requests."""
        if service.draining:
            raise HTTPException(503, "shutting down")
        return {"status": "ready"}

    page: Any = {200: {"content": {"text/plain": {}}}, 401: refusals[401]}

    @api.get("/metrics", response_class=Response, responses=page, openapi_extra=guarded)
    async def prometheus(http: Request) -> Response:
        """The metrics of all replicas."""
        authorise(http)
        return Response(await metrics(), media_type=CONTENT_TYPE_LATEST)

    api.openapi()["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    api.add_middleware(_Direct, routes=routes)
    return api


class _Direct:
    """Calls the ranking routes itself. FastAPI documents them, and its dispatch would add a fifth to each request."""

    def __init__(self, app: ASGIApp, routes: Mapping[str, Route]) -> None:
        self._app, self._routes = app, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not (route := self._routes.get(scope["path"])):
            return await self._app(scope, receive, send)
        try:
            response = await route(http := Request(scope, receive))
        except HTTPException as refusal:
            response = await http_exception_handler(http, refusal)
        return await response(scope, receive, send)


def _route(service: Service, task: str, path: str, request_type: Any, authorise: Callable[[Request], None]) -> Route:
    async def rank(http: Request) -> Response:
        started, name, version, status, fallback = time.perf_counter(), "", "", 500, False
        if service.has_front_door and (refused := http.headers.get(REFUSED_HEADER, "")[:9]).isdecimal():
            service.monitor.record_refused(task, int(refused))
        try:
            authorise(http)
            try:
                request = validated(request_type, await _body(http))
                name = _chosen(service.slots, task, request.model)
                batcher = service.batchers[name, version := service.slots[name].version_for(request.session)]
                batcher.model.check(request)
                reply = await batcher.submit(request)
            except SessionRankError as error:
                raise HTTPException(422, str(error)) from None
            except OverloadedError as error:
                await asyncio.sleep(REFUSAL_SECONDS)
                raise HTTPException(503, str(error), {"Retry-After": "1"}) from None
            status, fallback, reply["model"] = 200, "fallback" in reply, name
            if service.log and not service.log.add(path, request, reply):
                service.monitor.unlogged.inc()
            return Response(to_json(reply), media_type="application/json")
        except HTTPException as refusal:
            status = refusal.status_code
            raise
        except asyncio.CancelledError:
            status = 499
            raise
        finally:
            service.monitor.record(task, name, version, status, time.perf_counter() - started, fallback)

    return rank


def _chosen(slots: Slots, task: str, wanted: str | None) -> str:
    names = [name for name, slot in slots.items() if slot.current.task == task]
    if not names or (wanted and wanted not in names):
        raise HTTPException(404, f"no such model; this route has {', '.join(names) or 'none'}")
    return wanted or names[0]


async def _body(http: Request) -> bytearray:
    if (declared := http.headers.get("content-length", "")).isdecimal() and int(declared) > MAX_REQUEST_BYTES:
        raise HTTPException(413, _TOO_LARGE)
    body = bytearray()
    try:
        async for chunk in http.stream():
            body += chunk
            if len(body) > MAX_REQUEST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
    except ClientDisconnect:
        raise HTTPException(499, "the client has gone") from None
    return body


def _inlined(schema: Any, definitions: Mapping[str, Any] | None = None) -> Any:
    """A JSON schema with its references written out, since they would not resolve inside the OpenAPI document."""
    if isinstance(schema, list):
        return [_inlined(part, definitions) for part in schema]
    if not isinstance(schema, dict):
        return schema
    definitions = schema.get("$defs", definitions or {})
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {key: _inlined(value, definitions) for key, value in schema.items() if key != "$defs"}
