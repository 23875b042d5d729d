"""Paths on S3, through s3fs. Credentials, region and endpoint come from the usual AWS sources."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, cast

from botocore.exceptions import BotoCoreError
from fsspec.asyn import sync
from s3fs import S3FileSystem
from upath.implementations.cloud import S3Path

from sessionrank.errors import SessionRankError

_PATIENT = {"retries": {"mode": "standard", "total_max_attempts": 10}, "connect_timeout": 10, "read_timeout": 60}
"""Outlasts an outage of half a minute or so."""
_HASTY = {"retries": {"total_max_attempts": 1}, "connect_timeout": 4, "read_timeout": 4}
_WRITES = ("put_object", "complete_multipart_upload", "delete_object", "delete_objects")


class _Store(S3FileSystem):  # type: ignore[misc]
    """With a `lease`, its URL and its holder's name, every write first checks that the lease is still held."""

    def __init__(self, lease: tuple[str, str] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.lease = lease

    async def _call_s3(self, method: str, *args: Any, **kwargs: Any) -> Any:
        if self.lease and method in _WRITES:
            url, holder = self.lease
            bucket, key, _ = self.split_path(url)
            if (await self._call_s3("head_object", Bucket=bucket, Key=key))["Metadata"].get("holder") != holder:
                raise SessionRankError(f"another sessionrank run has taken over {url.rpartition('/')[0]}")
        try:
            return await super()._call_s3(method, *args, **kwargs)
        except BotoCoreError as error:
            raise ConnectionError(f"S3: {error}") from None

    async def _makedirs(self, path: str, exist_ok: bool = False) -> None:
        """There are no folders to make, and s3fs would make a bucket."""


class _Path(S3Path):
    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, storage_options: Mapping[str, Any]) -> Any:
        return _Store(**storage_options, use_listings_cache=False, config_kwargs=_PATIENT)


def s3_path(url: str, lease: tuple[str, str] | None = None) -> Path:
    """It has the methods of a `Path`, but only `str` turns it into text."""
    if not re.fullmatch(r"s3://[\w.-]+(/.*)?", url):
        raise SessionRankError("a path must be local or s3://BUCKET/KEY, with no credentials in it")
    return cast(Path, _Path(url, lease=lease))  # type: ignore[call-arg]


def call(path: Path, method: str, **arguments: Any) -> Any:
    """One request of the S3 API about an object."""
    store = cast(_Path, path).fs
    bucket, key, _ = store.split_path(str(path))
    return _call(store, method, Bucket=bucket, Key=key, **arguments)


def matches(pattern: Path) -> list[Path]:
    return [s3_path(f"s3://{key}") for key in cast(_Path, pattern).fs.glob(str(pattern))]


@cache
def check_reachable(url: str) -> None:
    """Name a wrong endpoint, key or bucket within seconds."""
    store = _Store(config_kwargs=_HASTY)
    store.retries = 1
    bucket, key, _ = store.split_path(url)
    try:
        _call(store, "list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)
    except (OSError, ValueError, BotoCoreError) as error:
        raise SessionRankError(f"cannot reach {url}: {error}") from None


def _call(store: _Store, method: str, **arguments: Any) -> Any:
    return sync(store.loop, store._call_s3, method, **arguments)
