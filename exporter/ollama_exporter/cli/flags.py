"""argparse, with an environment variable for every flag and errors on one line."""

import argparse
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from ollama_exporter.records.errors import UserError

ENVIRONMENT_PREFIX = "OLLAMA_EXPORTER_"
_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


class Parser(argparse.ArgumentParser):
    def __init__(self, environment: Mapping[str, str] = os.environ, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._environment = environment
        self._given: set[str] = set()  # the destinations that a flag or a variable has set
        self._fallbacks: dict[str, Callable[[], Any]] = {}

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`")

    def value(
        self,
        flag: str,
        metavar: str,
        text: str,
        convert: Callable[[str], Any] = str,
        default: str | None = None,
        repeatable: bool = False,
    ) -> None:
        """A flag that takes a value. `convert` raises ValueError with the remedy."""
        variable = _variable(flag)

        def checked(given: str, origin: str = flag) -> Any:
            try:
                return convert(given)
            except ValueError as error:
                raise UserError(f"{origin}: {error}") from None

        def fallback() -> Any:
            given = self._look_up(variable, _destination(flag)) or default
            if repeatable:
                return [checked(item.strip(), variable) for item in (given or "").split(",") if item.strip()]
            return None if given is None else checked(given, variable)

        text += " (repeatable)" * repeatable + (f" [{default}]" if default else "")
        action = "append" if repeatable else "store"
        self.add_argument(
            flag, dest=_destination(flag), metavar=metavar, type=checked, action=action, help=text
        )
        self._fallbacks[_destination(flag)] = fallback

    def switch(self, flag: str, text: str) -> None:
        self.add_argument(flag, action="store_const", const=True, help=text)
        self._fallbacks[_destination(flag)] = lambda: self._switch(flag, _destination(flag), False)

    def collector(self, name: str) -> None:
        """--collector.NAME and --no-collector.NAME, as node_exporter has them."""
        on, off = f"--collector.{name}", f"--no-collector.{name}"
        destination = _destination(on)
        self.add_argument(on, dest=destination, action="store_const", const=True, help=argparse.SUPPRESS)
        self.add_argument(
            off, dest=destination, action="store_const", const=False, help="turn this source off"
        )
        self._fallbacks[destination] = lambda: (
            self._switch(on, destination, True) and not self._switch(off, destination, False)
        )

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        joined: list[str] = []
        for word in words:
            # argparse would take the value in `--since -1h` for a flag.
            is_value = joined and re.fullmatch(r"--[\w.-]+", joined[-1]) and re.match(r"-\d", word)
            joined.append(f"{joined.pop()}={word}" if is_value else word)
        parsed, rest = self.parse_known_intermixed_args(joined)
        if rest:
            # Only a flag's name is repeated, because the value of a mistyped one can be a password.
            flag = next((word.partition("=")[0] for word in rest if word.startswith("-")), None)
            self.error(f"unknown flag {flag}" if flag else "too many arguments")
        for destination, fallback in self._fallbacks.items():
            if getattr(parsed, destination) is None:
                setattr(parsed, destination, fallback())
            else:
                self._given.add(destination)
        parsed.given = self._given
        return parsed

    def _look_up(self, variable: str, destination: str) -> str:
        if text := self._environment.get(variable, "").strip():
            self._given.add(destination)
        return text

    def _switch(self, flag: str, destination: str, default: bool) -> bool:
        word = self._look_up(_variable(flag), destination).lower()
        if word and word not in _YES + _NO:
            raise UserError(f"{_variable(flag)} must be true or false")
        return word in _YES if word else default


def _destination(flag: str) -> str:
    return re.sub(r"\W", "_", flag.removeprefix("--"))


def _variable(flag: str) -> str:
    return ENVIRONMENT_PREFIX + _destination(flag).upper()


def one_of(*choices: str) -> Callable[[str], str]:
    def convert(text: str) -> str:
        if text.strip().lower() not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text.strip().lower()

    return convert
