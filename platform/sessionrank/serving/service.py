"""The models that one replica serves. Nothing here needs Ray."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sessionrank.config import plugins
from sessionrank.errors import SessionRankError
from sessionrank.serving import front_door
from sessionrank.serving.batching import Batcher
from sessionrank.serving.monitoring import Monitor
from sessionrank.serving.served_log import ServedLog
from sessionrank.serving.served_models import Entry, Slots
from sessionrank.tasks.model import Model, load
from sessionrank_models.devices import use_threads

QUICK_ON_LOOP = 24


class Service:
    def __init__(self, max_queue: int, device: str, threads: int, log: ServedLog | None = None) -> None:
        self.slots: Slots = {}
        """The first of a task is its default."""
        self.batchers: dict[tuple[str, str], Batcher] = {}
        """By name and version."""
        self.monitor, self.log, self.draining = Monitor(), log, False
        self.has_front_door = front_door.is_installed()
        self._max_queue, self._device = max_queue, device
        self._staged: Model[Any] | None = None
        self._bert = ThreadPoolExecutor(1, initializer=use_threads, initargs=(threads,))
        self._quick = ThreadPoolExecutor(1, initializer=use_threads, initargs=(1,))
        use_threads(1)
        sys.setswitchinterval(0.0005)  # else, while the loop refuses a flood, a model waits 5 ms after each product

    async def stage(self, entry: Entry) -> None:
        """Load a model and try it, while the others go on serving."""
        self._staged = await self._loaded(entry)

    async def follow(self, slots: Slots) -> None:
        """Serve these models from now on. A request that is queued for an earlier one is answered by it."""
        batchers = {}
        for name, entry in ((name, entry) for name, slot in slots.items() for entry in slot.serving):
            if (batcher := self.batchers.get((name, entry.version))) is None:
                model = await self._loaded(entry)
                batcher = self._batcher(model)
                self._staged = None
            batchers[name, entry.version] = batcher
        self.slots, self.batchers = slots, batchers

    def metrics(self) -> str:
        self.monitor.queued.clear()
        for (name, version), batcher in self.batchers.items():
            self.monitor.queued.labels(batcher.model.folder.task, name, version).set(len(batcher))
        return self.monitor.page()

    def _batcher(self, model: Model[Any]) -> Batcher:
        """Behind HAProxy's rules no flood reaches the event loop, so a quick model never needs to leave it."""
        if model.folder.task == "search":
            return Batcher(model, self._bert, self._max_queue)
        return Batcher(model, self._quick, self._max_queue, self._max_queue if self.has_front_door else QUICK_ON_LOOP)

    async def _loaded(self, entry: Entry) -> Model[Any]:
        if self._staged and self._staged.version == entry.version:
            return self._staged
        if entry.plugin:
            await asyncio.to_thread(plugins.load, entry.plugin)
        model: Model[Any] = await asyncio.to_thread(load, entry.path, self._device)
        if model.version != entry.version:
            raise SessionRankError(f"{entry.path} no longer holds version {entry.version}")
        await asyncio.to_thread(model.warm_up)
        return model
