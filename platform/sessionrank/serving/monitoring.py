"""A replica's Prometheus metrics, and those of all replicas on one page."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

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

    def record(self, task: str, model: str, version: str, status: int, seconds: float, fallback: bool) -> None:
        self.requests.labels(task, model, version, status).inc()
        self.seconds.labels(task, model, version).observe(seconds)
        self.errors.labels(task, model, version).inc(status != 200)
        self.fallbacks.labels(task, model, version).inc(fallback)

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
