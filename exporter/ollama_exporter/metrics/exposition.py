"""The bytes of a scrape. Few families change between two scrapes, and only those are rendered again."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.openmetrics.exposition import generate_latest as generate_openmetrics
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ollama_exporter.metrics.family import PREFIX, Family, Series
from ollama_exporter.records.snapshot import Histogram, Snapshot

TEXT = "text/plain; version=0.0.4; charset=utf-8"
OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"

_END = b"# EOF\n"
_ENCODERS: dict[str, Callable[[CollectorRegistry], bytes]] = {
    TEXT: generate_latest,
    OPENMETRICS: generate_openmetrics,
}


class _FamilyCollector(Collector):
    def __init__(self, family: Family) -> None:
        self._family = family
        self._series: list[Series] = []
        self._rendered: dict[str, bytes] = {}
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)

    def update(self, snapshot: Snapshot) -> None:
        series = [series for series in self._family.read(snapshot) if series[1] is not None]
        if series != self._series:
            self._series, self._rendered = series, {}

    def render(self, content_type: str) -> bytes:
        if self._series and content_type not in self._rendered:
            self._rendered[content_type] = _ENCODERS[content_type](self._registry).removesuffix(_END)
        return self._rendered.get(content_type, b"")

    def collect(self) -> Iterable[Metric]:
        kind, name, labels, text, _ = self._family
        if kind == "histogram":
            histogram = HistogramMetricFamily(PREFIX + name, text, labels=labels)
            for values, value in self._series:
                assert isinstance(value, Histogram)
                bounds = [*map(floatToGoString, value.bounds), "+Inf"]
                histogram.add_metric(
                    values, list(zip(bounds, accumulate(value.counts), strict=True)), value.total
                )
            return [histogram]
        metric = (CounterMetricFamily if kind == "counter" else GaugeMetricFamily)(
            PREFIX + name, text, labels=labels
        )
        for values, value in self._series:
            assert isinstance(value, int | float)
            metric.add_metric(values, value)
        return [metric]


class Exposition:
    """For use by one thread."""

    def __init__(self, families: Sequence[Family]) -> None:
        self._collectors = [_FamilyCollector(family) for family in families]
        self._snapshot: Snapshot | None = None
        self._bodies: dict[tuple[str, bool], bytes] = {}

    def render(self, snapshot: Snapshot, content_type: str = TEXT, gzip: bool = False) -> bytes:
        if snapshot is not self._snapshot:
            for collector in self._collectors:
                collector.update(snapshot)
            self._snapshot, self._bodies = snapshot, {}
        if (content_type, gzip) not in self._bodies:
            body = b"".join([collector.render(content_type) for collector in self._collectors])
            body += _END if content_type == OPENMETRICS else b""
            self._bodies[content_type, gzip] = zlib.compress(body, 1, wbits=31) if gzip else body
        return self._bodies[content_type, gzip]
