"""A histogram that is still being filled."""

from bisect import bisect_left

from ollama_exporter.records.snapshot import Histogram

LOAD_SECONDS = (0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)
REQUEST_SECONDS = (0.01, 0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0)


class Buckets:
    def __init__(self, bounds: tuple[float, ...]) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self._total = 0.0

    def __bool__(self) -> bool:
        return any(self._counts)

    def add(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._total += value

    def absorb(self, other: "Buckets") -> None:
        self._counts = [own + others for own, others in zip(self._counts, other._counts, strict=True)]
        self._total += other._total

    def frozen(self) -> Histogram:
        return Histogram(self._bounds, tuple(self._counts), self._total)
