"""What a log line can say, by topic."""

from ollama_exporter.records.events.failures import FailureEvent
from ollama_exporter.records.events.kills import KillEvent
from ollama_exporter.records.events.loads import LoadEvent
from ollama_exporter.records.events.placement import PlacementEvent
from ollama_exporter.records.events.requests import Answered, PromptEvent
from ollama_exporter.records.events.startup import ServerEvent

Event = ServerEvent | LoadEvent | PlacementEvent | PromptEvent | Answered | KillEvent | FailureEvent
Timed = tuple[float | None, Event]
