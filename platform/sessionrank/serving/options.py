"""How a service is run."""

import hashlib
import os
from typing import Annotated

from pydantic import Field

from sessionrank_models.config import Config

API_KEY = "SESSIONRANK_API_KEY"
API_KEY_DIGEST = "SESSIONRANK_API_KEY_SHA256"
DEPLOYMENT = "sessionrank"


class Options(Config):
    replicas: Annotated[int, Field(ge=1)] | None = None
    max_replicas: Annotated[int, Field(ge=1)] | None = None
    gpus: float = Field(0, ge=0, le=1)
    max_queue: int = Field(256, ge=1)
    no_api_key: bool = False
    state: str | None = None
    log: str | None = None


def key_digest(key: str) -> str:
    return hashlib.sha256(key.strip().encode("utf-8", "surrogateescape")).hexdigest()


def api_key_digest() -> str | None:
    """A cluster is given only this, so the key stands in none of Ray's records."""
    key = os.environ.get(API_KEY, "").strip()
    return key_digest(key) if key else os.environ.get(API_KEY_DIGEST) or None
