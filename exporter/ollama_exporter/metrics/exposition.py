"""A snapshot as the bytes of a scrape."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ollama_exporter.metrics.families import FAMILIES
from ollama_exporter.metrics.family import PREFIX, Family, Series
from ollama_exporter.records.snapshot import Histogram, Snapshot


def render(snapshot: Snapshot, encode: Callable[[CollectorRegistry], bytes] = generate_latest) -> bytes:
    registry = CollectorRegistry()
    registry.register(SnapshotCollector(snapshot))
    return encode(registry)


class SnapshotCollector(Collector):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        for family in FAMILIES:
            series = [(labels, value) for labels, value in family.read(self._snapshot) if value is not None]
            if series:
                yield _histogram(family, series) if family.kind == "histogram" else _scalar(family, series)


def _scalar(family: Family, series: Sequence[Series]) -> Metric:
    kind = CounterMetricFamily if family.kind == "counter" else GaugeMetricFamily
    metric = kind(PREFIX + family.name, family.help, labels=family.labels)
    for labels, value in series:
        assert isinstance(value, int | float)
        metric.add_metric(labels, value)
    return metric


def _histogram(family: Family, series: Sequence[Series]) -> Metric:
    metric = HistogramMetricFamily(PREFIX + family.name, family.help, labels=family.labels)
    for labels, value in series:
        assert isinstance(value, Histogram)
        bounds = [*map(floatToGoString, value.bounds), "+Inf"]
        metric.add_metric(labels, list(zip(bounds, accumulate(value.counts), strict=True)), value.total)
    return metric
