"""The HTTP routes, as a FastAPI application over loaded models."""

import os
import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic_core import to_json

from sessionrank.errors import SessionRankError
from sessionrank.serving.model import MAX_REQUEST_BYTES, Model, Reply, validated

API_KEY = "SESSIONRANK_API_KEY"


def build_api(models: Mapping[str, Model[Any]]) -> FastAPI:
    """There is a ranking route for each task among the models."""
    api = FastAPI(title="sessionrank")
    guard = [Depends(_require_key)] if os.environ.get(API_KEY) else []

    @api.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @api.get("/v1/models", dependencies=guard)
    async def list_models() -> dict[str, list[dict[str, str]]]:
        return {"models": [{"name": name, "task": m.folder.task, "version": m.version} for name, m in models.items()]}

    for task in sorted({model.folder.task for model in models.values()}):
        of_task = {name: model for name, model in models.items() if model.folder.task == task}
        schema = next(iter(of_task.values())).request_type.model_json_schema()
        body = {"requestBody": {"required": True, "content": {"application/json": {"schema": _inlined(schema)}}}}
        api.post(f"/v1/{task}", name=task, dependencies=guard, response_model=Reply, openapi_extra=body)(
            _route(of_task)
        )
    return api


def _route(models: Mapping[str, Model[Any]]) -> Callable[[Request], Awaitable[Response]]:
    default = next(iter(models))

    async def rank(http: Request) -> Response:
        try:
            request = validated(models[default].request_type, await _body(http))
            name = request.model or default
            if name not in models:
                raise HTTPException(404, f"no such model; this route has {', '.join(models)}")
            models[name].check(request)
        except SessionRankError as error:
            raise HTTPException(422, str(error)) from None
        (reply,) = models[name].answer([request])
        return Response(to_json(reply | {"model": name}), media_type="application/json")

    return rank


async def _body(http: Request) -> bytearray:
    body = bytearray()
    async for chunk in http.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise HTTPException(413, f"a request may have at most {MAX_REQUEST_BYTES:,} bytes")
    return body


async def _require_key(
    given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> None:
    if not given or not secrets.compare_digest(given.credentials.encode(), os.environ[API_KEY].encode()):
        raise HTTPException(401, "send the API key as `Authorization: Bearer KEY`", {"WWW-Authenticate": "Bearer"})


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
