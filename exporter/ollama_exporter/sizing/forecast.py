"""What one model would cost at other contexts, with all else as it is applied now."""

from dataclasses import replace
from functools import lru_cache

from ollama_exporter import sizing
from ollama_exporter.records.model import Model
from ollama_exporter.records.settings import Applied, Requested
from ollama_exporter.records.versions import Version


class Forecast:
    def __init__(
        self, model: Model, version: Version, applied: Applied, weights: int, batch: int | None
    ) -> None:
        """`batch` is the Modelfile's. Without one, Ollama picks it by the context."""
        self._model, self._version, self._applied, self._batch = model, version, applied, batch
        self._totals: dict[int, int] = {}
        self.weights = weights
        self.trained_context = model.trained_context
        self.cache_bytes = sizing.kv_cache_bytes(model, version, applied)
        self.recurrent_bytes = sizing.recurrent_bytes(model, version, applied)
        self.token_bytes = sizing.token_bytes(model, version, applied)
        self.exact = sizing.is_exact(model, version, applied)
        steps = sizing.context_steps(model.trained_context) if model.trained_context else ()
        self.projections = tuple((context, self.total(context)) for context in steps)

    def total(self, context: int) -> int:
        if context not in self._totals:
            applied = self._applied
            if context != applied.context:
                requested = Requested(context, applied.parallel, batch=self._batch)
                batch = sizing.apply(self._model, self._version, requested, applied.engine).batch
                applied = replace(applied, context=context, batch=batch)
            self._totals[context] = sizing.total_bytes(self._model, self._version, applied, self.weights)
        return self._totals[context]

    def cache_bytes_as(self, cache_type: str) -> int:
        applied = replace(self._applied, kv_cache_type=cache_type)
        return sizing.kv_cache_bytes(self._model, self._version, applied)

    def largest_context(self, room: int) -> int | None:
        if not self.trained_context:
            return None
        return sizing.largest_context(self.total, room, self.trained_context)


# A model's inputs stay the same from one poll to the next, and so can its totals.
forecast = lru_cache(maxsize=128)(Forecast)
