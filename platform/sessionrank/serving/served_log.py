"""A log of what a replica has served, as files of JSON Lines that each appear whole."""

import asyncio
import time
from datetime import UTC, datetime
from pathlib import Path

from pydantic_core import to_json

from sessionrank import storage
from sessionrank.tasks.model import Reply, Request

FILE_SECONDS = 60
FILE_BYTES = 16 << 20
MAX_BYTES = 256 << 20
"""While the folder cannot be written, so much waits in memory. Later rows are lost, and counted."""


class ServedLog:
    def __init__(self, folder: Path, replica: str) -> None:
        self._folder, self._replica = folder, replica
        self._rows: dict[str, bytearray] = {}
        self._written, self._writing = time.monotonic(), asyncio.Lock()

    def add(self, route: str, request: Request, reply: Reply) -> bool:
        """Whether there was room for it."""
        if self._size() > MAX_BYTES:
            return False
        now = datetime.now(UTC)
        row = {"session_id": request.session, **request.as_logged(now), "served_at": now, "request": request.id}
        row |= {"model": reply["model"], "version": reply["version"], "served": reply["items"]}
        self._rows.setdefault(route, bytearray()).extend(to_json(row) + b"\n")
        return True

    async def write(self, only_if_due: bool = False) -> None:
        async with self._writing:
            if only_if_due and time.monotonic() - self._written < FILE_SECONDS and self._size() < FILE_BYTES:
                return
            self._written, now = time.monotonic(), datetime.now(UTC)
            for route, rows in list(self._rows.items()):
                if taken := bytes(rows):
                    path = self._folder / route / f"{now:%F}" / f"{now:%H%M%S%f}-{self._replica}.jsonl"
                    await asyncio.to_thread(_publish, path, taken)
                    del rows[: len(taken)]

    def _size(self) -> int:
        return sum(map(len, self._rows.values()))


def _publish(path: Path, rows: bytes) -> None:
    with storage.publishing(path) as draft:
        draft.write_bytes(rows)
