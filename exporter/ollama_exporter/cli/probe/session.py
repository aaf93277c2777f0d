"""Loading and unloading models for `probe`, and putting back what it found."""

import time
from collections.abc import Iterator
from typing import Any

from ollama_exporter.cli.plan.inputs import Inputs, runner_of
from ollama_exporter.collect.monitor import Monitor
from ollama_exporter.records import routes
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.readings import Installed
from ollama_exporter.records.runner import Runner
from ollama_exporter.sources.client import Client, RefusedError
from ollama_exporter.sources.endpoint import Endpoint

_LOAD_TIMEOUT = 900.0
_PROMPT_TIMEOUT = 86400.0  # A CPU can take hours over a long context.
_UNLOAD_TIME = 30.0
_PAUSE = 0.1
_KEEP_ALIVE = "5m"  # so that a probe that is killed outright leaves nothing for long
_FEWEST_TOKENS = 2  # Asked for one, the engine of 0.12 can answer before it has timed the prompt.
_FOREVER = 100 * 365 * 86400  # Ollama shows "never" as 292 years ahead.


def reason(error: SourceError) -> str:
    """Ollama's own words, where it gave any."""
    return (error.reason if isinstance(error, RefusedError) else "") or str(error)


class Session:
    def __init__(self, monitor: Monitor, endpoint: Endpoint, inputs: Inputs) -> None:
        self._monitor, self._endpoint, self._inputs = monitor, endpoint, inputs
        self._client = Client(endpoint, polling=False)
        self._began = time.time()

    def runner(self) -> Runner | None:
        self._monitor.poll()
        return runner_of(self._inputs.name, self._inputs.info, self._monitor.tracker.snapshot())

    def unload(self) -> None:
        """Ollama lets requests finish first, so a model that others keep busy may stay."""
        self._client.call(routes.GENERATE, {"model": self._inputs.name, "keep_alive": 0}, _UNLOAD_TIME)
        deadline = time.monotonic() + _UNLOAD_TIME
        while self.runner() and time.monotonic() < deadline:
            time.sleep(_PAUSE)

    def send(self, prompt: str, context: int | None, tokens: int = _FEWEST_TOKENS) -> dict[str, Any]:
        """An empty prompt only loads. No template is applied, as its opening would come from the cache."""
        # Ollama ends a reply that repeats one token without its timings, and greedy sampling can.
        options = {"num_predict": tokens, "temperature": 1} | ({"num_ctx": context} if context else {})
        embedding = self._inputs.info.model.embedding
        return self._request(self._inputs.name, embedding, prompt, options, _KEEP_ALIVE)

    def restore(self) -> Iterator[str]:
        """Yields what went wrong."""
        # An interrupted call may have left its connection in any state.
        self._client = Client(self._endpoint, polling=False)
        try:
            self.unload()
        except SourceError as error:
            yield f"could not unload {self._inputs.name}: {reason(error)}"
        # A neighbour that its own clients have reloaded meanwhile is theirs to keep.
        running, failures = self._running(), {}
        found = [
            model
            for model in self._inputs.snapshot.loaded
            if model.up is not False and (model is self._inputs.loaded or model.label not in running)
        ]
        # Without num_ctx, a context that Ollama chose stays its choice. The second round insists.
        for insist in (False, True):
            for model in self._displaced(found):
                try:
                    self._reload(model, insist or model.overridden or not model.configured)
                except SourceError as error:
                    failures[model.label] = reason(error)
            self._monitor.poll()
        for model in self._displaced(found):
            cause = failures.get(model.label, "Ollama did not keep it; see `ollama ps`")
            yield f"could not put {model.label} back as it was: {cause}"

    def _running(self) -> dict[str, int | None]:
        """Each model's context. Ollama goes on listing one whose runner was killed."""
        return {m.label: m.context for m in self._monitor.tracker.snapshot().loaded if m.up is not False}

    def _displaced(self, found: list[Runner]) -> list[Runner]:
        now = self._running()
        return [m for m in found if m.label not in now or (m.context and now[m.label] != m.context)]

    def _reload(self, model: Runner, with_context: bool) -> None:
        listed = model.ps
        assert listed
        context = listed.context or model.context
        info = self._monitor.poller.api.info(Installed(listed.name, listed.digest, None, remote=False))
        options = {"num_ctx": context} if context and with_context else {}
        # A busy model shows an expiry in the past, and gets the server's default.
        left = round(listed.expires - self._began) if listed.expires else 0
        keep_alive = -1 if left > _FOREVER else left if left > 0 else None
        self._request(model.label, info.model.embedding, "", options, keep_alive)

    def _request(
        self, name: str, embedding: bool, prompt: str, options: dict[str, int], keep_alive: str | int | None
    ) -> dict[str, Any]:
        body: dict[str, Any] = {"model": name, "options": options}
        body |= {"input": prompt} if embedding else {"prompt": prompt, "raw": True, "stream": False}
        body |= {} if keep_alive is None else {"keep_alive": keep_alive}
        timeout = _PROMPT_TIMEOUT if prompt else _LOAD_TIMEOUT
        return self._client.call(routes.EMBED if embedding else routes.GENERATE, body, timeout)
