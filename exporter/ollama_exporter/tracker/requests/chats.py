"""Infers dropped chat history from what a new prompt shares with a runner's earlier ones.

Each turn of a chat extends the last. When Ollama drops the oldest messages, the prompt shares only its
head, the system prompt, with a chat that had grown close to the context, and it is still long.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from ollama_exporter.records.events.requests import CacheCompared, SlotCompared
from ollama_exporter.tracker.bounded import remember

_SHORTEST_HEAD = 12  # Any two chats share the template's first few tokens.
_TAIL = 16  # tokens at the end of a prompt that the template may render otherwise in the next turn
_MAX_CHATS = 256
_MAX_COMPARED = 4096
_OVERTAKEN_BY = 8  # tasks of other runners that can begin between a comparison and its own task


class Comparisons:
    """The lines in which a runner compares a new prompt with earlier ones. They name no runner or task."""

    def __init__(self) -> None:
        self._lines: deque[tuple[int, SlotCompared | CacheCompared]] = deque(maxlen=_MAX_COMPARED)
        self._tasks = 0

    def add(self, line: SlotCompared | CacheCompared) -> None:
        self._lines.append((self._tasks, line))

    def take(self, tokens: int, slot_lengths: Mapping[int, int]) -> dict[int, int]:
        """What a prompt of this size shares with earlier ones, by their length."""
        shared, others = {}, []
        for tasks, line in self._lines:
            if isinstance(line, CacheCompared) and abs(line.shared / max(tokens, 1) - line.share) < 0.00051:
                shared[line.length] = line.shared
            elif isinstance(line, SlotCompared) and line.tokens == tokens and line.task:
                shared[slot_lengths.get(line.task[0], 0)] = line.shared
            elif self._tasks - tasks < _OVERTAKEN_BY:
                others.append((tasks, line))
        self._lines = deque(others, _MAX_COMPARED)
        self._tasks += 1
        return shared


@dataclass(eq=False, slots=True)
class _Chat:
    head: int  # the most that can be its system prompt
    first: int  # the prompt of its first turn
    prompt: int = 0  # that of its last
    length: int = 0  # the same with the reply
    growth: int = 0  # the largest from one turn to the next
    dropped: bool = False


class Chats:
    def __init__(self) -> None:
        self._chats: dict[int, _Chat] = {}  # by the tokens that the runner has kept of any of their turns
        self._open: dict[int, _Chat] = {}  # by slot
        self._headless: _Chat | None = (
            None  # It overflowed in a way that took the head from the runner's copy.
        )

    def begin(self, slot: int, tokens: int, context: int, shared: Mapping[int, int]) -> bool:
        """Whether this prompt lacks its chat's start. `shared` is by the length of each earlier prompt."""
        chat = self._open[slot] = self._continued(tokens, context, shared) or _Chat(head=tokens, first=tokens)
        chat.prompt = chat.length = tokens
        if chat is self._headless:
            self._headless = None
        return chat.dropped

    def end(self, slot: int, length: int | None, shifted: bool) -> None:
        if not (chat := self._open.pop(slot, None)) or not length:
            return
        if not shifted:
            chat.length = length
            remember(self._chats, length, chat, _MAX_CHATS)
        elif chat.growth:
            self._headless = chat

    def absorb(self, other: "Chats") -> None:
        self._open |= other._open
        for length, chat in other._chats.items():
            remember(self._chats, length, chat, _MAX_CHATS)

    def _continued(self, tokens: int, context: int, shared: Mapping[int, int]) -> _Chat | None:
        most = max(shared.values(), default=0)
        for length, common in sorted(shared.items(), key=lambda item: -item[1]):
            if common < max(most - _TAIL, _SHORTEST_HEAD):
                break
            if not (chat := self._chats.get(length)):
                continue
            if common >= max(chat.prompt - _TAIL, chat.prompt / 2) and tokens >= chat.prompt:
                chat.growth = max(chat.growth, tokens - chat.prompt)
                return chat
            if _was_shortened(chat, common, tokens, context):
                chat.head, chat.dropped = common + _TAIL, True
                return chat
        if (chat := self._headless) and most < _SHORTEST_HEAD and _is_full(chat, tokens, context, context):
            chat.dropped = True
            return chat
        return None


def _is_full(chat: _Chat, tokens: int, room: int, context: int) -> bool:
    """Whether one more of this chat's turns may not fit."""
    return tokens + max(1.5 * chat.growth, room / 3) > context


def _was_shortened(chat: _Chat, common: int, tokens: int, context: int) -> bool:
    """An edited turn shares more than the head. A new chat is short, or about as long as this one began."""
    room, opening = context - common, chat.first - common
    if common > chat.head or tokens - common <= room / 2:
        return False
    if chat.dropped or min(tokens, chat.length) + 1.5 * chat.growth > context:
        return bool(chat.growth)
    grew = chat.growth and 2 * (chat.length - chat.first) > opening
    return bool(grew) and tokens - common > 1.25 * opening and _is_full(chat, chat.length, room, context)
