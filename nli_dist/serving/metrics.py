"""The server's Prometheus metrics."""

import copy
import time
from collections import Counter as Tally
from collections.abc import Iterable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest

REPORT_SECONDS = 5
"""How often each of several replicas sends its metrics to the `MetricsStore`."""
_FORGOTTEN_AFTER_SECONDS = 60
_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """The metrics of one replica. Their labels never hold a client's text, so their number is bounded."""

    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"nli_dist_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"nli_dist_{name}", meaning, labels, registry=registry)

        self._requests = counter("requests", "Requests, by the status of their answer.", "route", "status")
        self._seconds = Histogram(
            "nli_dist_request_seconds",
            "The time to answer a request that succeeded, its wait included.",
            ["route"],
            registry=registry,
            buckets=_LATENCY_BUCKETS,
        )
        self._batches = counter("batches", "Batches of requests that the model has run.", "route")
        self._tokens = counter("tokens", "Tokens that the model has read, in pairs and in windows.", "route")
        self._verdicts = counter("verdicts", "Labels of pairs, and verdicts on claims.", "route", "verdict")
        self._model = gauge("model_info", "The model and the version in use.", "name", "version")
        self.registry_up = gauge("registry_up", "0 if the last attempt to read the alias failed, and otherwise 1.")
        self.outdated = gauge("model_outdated", "1 if the alias names another version than the one in use.")
        self.load_failures = counter("model_load_failures", "Failed attempts to load the version that the alias names.")
        self.registry_up.set(1)

    def record_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:
            self._seconds.labels(route).observe(seconds)

    def record_batch(self, route: str, tokens: int, verdicts: Iterable[str]) -> None:
        self._batches.labels(route).inc()
        self._tokens.labels(route).inc(tokens)
        for verdict, count in Tally(verdicts).items():
            self._verdicts.labels(route, verdict).inc(count)

    def record_version(self, name: str, number: int | None) -> None:
        self._model.clear()
        self._model.labels(name, "" if number is None else number).set(1)
        self.outdated.set(0)

    def snapshot(self) -> list[Metric]:
        return list(self._registry.collect())


class MetricsStore:
    """The latest metrics of every replica. A scrape reaches only one replica, which answers for all from this store."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[float, Sequence[Metric]]] = {}

    def put(self, replica: str, metrics: Sequence[Metric]) -> None:
        now = time.monotonic()
        self._latest = {name: each for name, each in self._latest.items() if now - each[0] < _FORGOTTEN_AFTER_SECONDS}
        self._latest[replica] = now, metrics

    def page(self, replica: str, metrics: Sequence[Metric]) -> bytes:
        """Store one replica's metrics, and return those of all replicas in Prometheus's text format."""
        self.put(replica, metrics)
        return generate_latest(self)

    def collect(self) -> Iterable[Metric]:
        """Return each metric once, with the samples of all replicas. The label `replica` tells them apart."""
        merged: dict[str, Metric] = {}
        for replica, (_, metrics) in self._latest.items():
            for metric in metrics:
                if metric.name not in merged:
                    merged[metric.name] = copy.copy(metric)
                    merged[metric.name].samples = []
                merged[metric.name].samples += [
                    sample._replace(labels=sample.labels | {"replica": replica})
                    for sample in metric.samples
                    if not sample.name.endswith("_created")
                ]
        return merged.values()
