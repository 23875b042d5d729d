"""A replica's Prometheus metrics, and those of all replicas on one page."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Monitor:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        labels = ["task", "model", "version"]
        self.requests = Counter("sessionrank_requests", "Ranking requests.", [*labels, "status"], registry=registry)
        self.errors = Counter("sessionrank_errors", "Those not answered with 200.", labels, registry=registry)
        self.fallbacks = Counter("sessionrank_fallbacks", "Replies of popular items.", labels, registry=registry)
        self.seconds = Histogram(
            "sessionrank_request_seconds", "Time in the replica.", labels, buckets=_SECONDS, registry=registry
        )
        self.queued = Gauge("sessionrank_queued", "Requests waiting.", labels, registry=registry)
        self.unlogged = Counter("sessionrank_unlogged", "Replies that the log has lost.", registry=registry)
        self._series = cache(self._labelled)

    def record(self, task: str, model: str, version: str, status: int, seconds: float, fallback: bool) -> None:
        requests, times, errors, fallbacks = self._series(task, model, version, status)
        requests.inc()
        times.observe(seconds)
        if status != 200:
            errors.inc()
        if fallback:
            fallbacks.inc()

    def record_refused(self, task: str, count: int) -> None:
        """By HAProxy, which knows no model."""
        requests, _, errors, _ = self._series(task, "", "", 503)
        requests.inc(count)
        errors.inc(count)

    def _labelled(self, task: str, model: str, version: str, status: int) -> tuple[Any, ...]:
        others = (metric.labels(task, model, version) for metric in (self.seconds, self.errors, self.fallbacks))
        return self.requests.labels(task, model, version, status), *others

    def page(self) -> str:
        return generate_latest(self._registry).decode()


@dataclass
class _Families:
    families: Iterable[Metric]

    def collect(self) -> Iterator[Metric]:
        return iter(self.families)


def joined(pages: dict[str, str]) -> bytes:
    """The pages of several replicas, told apart by a `replica` label. A scrape may reach any one of them."""
    families: dict[str, Metric] = {}
    for replica, page in pages.items():
        for family in text_string_to_metric_families(page):
            whole = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            whole.samples += [sample._replace(labels=sample.labels | {"replica": replica}) for sample in family.samples]
    return generate_latest(_Families(family for name, family in families.items() if not name.endswith("_created")))
