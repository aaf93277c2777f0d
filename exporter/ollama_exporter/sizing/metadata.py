"""Checked reading of /api/show's `model_info`, which is whatever a model's file holds."""

from collections.abc import Mapping
from typing import Any

MAX_LAYERS = 1024
_MAX_VALUE = (1 << 32) - 1  # the runners read these keys as uint32


class Unsizable(Exception):
    """The metadata does not determine the cache. The text says why."""


class ArrayWithheld(Unsizable):
    """A reply without `verbose` has null in place of every array."""


def whole(value: object) -> int | None:
    if isinstance(value, int | float) and 0 <= value <= _MAX_VALUE and value == int(value):
        return int(value)
    return None


class Metadata:
    """Keys are given without the architecture's prefix."""

    def __init__(self, model_info: Mapping[str, Any]) -> None:
        self.info: Mapping[str, Any] = model_info if isinstance(model_info, Mapping) else {}
        name = self.info.get("general.architecture")
        self.architecture = name if isinstance(name, str) else ""

    def __contains__(self, key: str) -> bool:
        return f"{self.architecture}.{key}" in self.info

    def raw(self, key: str) -> object:
        return self.info.get(f"{self.architecture}.{key}")

    def hint(self, key: str) -> int:
        """The value, or an array's largest, or 0: for estimates, which can do without."""
        value = self.raw(key)
        items = value[:MAX_LAYERS] if isinstance(value, list) else [value]
        return max((whole(item) or 0 for item in items), default=0)

    def number(self, key: str, default: int | None = None) -> int:
        if key in self:
            return self._checked(key, self.raw(key))
        if default is None:
            raise Unsizable(f"the metadata has no {key}")
        return default

    def array(self, key: str) -> list[int]:
        value = self.raw(key)
        if value is None:
            raise ArrayWithheld(f"{key} is an array, which only a verbose /api/show returns")
        if not isinstance(value, list):
            raise Unsizable(f"{key} in the metadata is neither a number nor an array")
        return [self._checked(key, item) for item in value[:MAX_LAYERS]]

    def per_layer(self, key: str, layers: int) -> list[int]:
        """One value for each layer, from an array or from a number that holds for all."""
        if key not in self or isinstance(self.raw(key), int | float):
            return [self.number(key)] * layers
        values = self.array(key)
        if len(values) < layers:
            raise Unsizable(f"{key} has {len(values)} entries for {layers} layers")
        return values[:layers]

    @staticmethod
    def _checked(key: str, value: object) -> int:
        number = whole(value)
        if number is None:
            raise Unsizable(f"{key} in the metadata is not a usable number")
        return number
