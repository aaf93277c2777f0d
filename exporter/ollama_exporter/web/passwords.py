"""Basic authentication against bcrypt hashes, checked off the server's thread."""

import base64
import hmac
import os
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import bcrypt

MAX_QUEUED = 128
_MAX_REMEMBERED = 256
_BCRYPT_INPUT_BYTES = 72  # Go's bcrypt ignores the rest, and Python's raises from 5.0 on


@dataclass(eq=False)
class Check:
    """`passed` is None until `notify` is called. Whoever stops waiting sets `notify` to None."""

    passed: bool | None = None
    notify: Callable[[], None] | None = None
    credentials: bytes = field(default=b"", repr=False)


class Passwords:
    """A password that has passed once passes again at once, whatever else is waiting.

    The others are hashed one at a time, in turns by client address. So a flood of wrong passwords takes
    one core at most, and delays a first login from another address by one hash.
    """

    def __init__(self, hashes: Mapping[str, str]) -> None:
        self._hashes = {user.encode(): hashed.encode() for user, hashed in hashes.items()}
        self._costliest = max(self._hashes.values(), key=_cost)
        self._key = os.urandom(32)
        self._lock = threading.Lock()
        # Kept apart, so that wrong passwords cannot push the right ones out.
        self._right: deque[bytes] = deque(maxlen=_MAX_REMEMBERED)
        self._wrong: deque[bytes] = deque(maxlen=_MAX_REMEMBERED)
        self._queues: dict[str, deque[Check]] = {}
        self._working = False

    def check(self, authorization: str, peer: str, notify: Callable[[], None]) -> Check:
        scheme, _, encoded = authorization.partition(" ")
        try:
            credentials = base64.b64decode(encoded.strip(), validate=True)
        except ValueError:
            return Check(passed=False)
        if scheme.lower() != "basic" or b":" not in credentials:
            return Check(passed=False)
        with self._lock:
            check = Check(self._recall(credentials), notify, credentials)
            if check.passed is None:
                self._enqueue(check, peer)
        return check

    def _digest(self, credentials: bytes) -> bytes:
        return hmac.digest(self._key, credentials, "sha256")

    def _recall(self, credentials: bytes) -> bool | None:
        digest = self._digest(credentials)
        return True if digest in self._right else False if digest in self._wrong else None

    def _enqueue(self, check: Check, peer: str) -> None:
        # An abandoned check stays while there is room: a scraper that timed out then passes next time.
        # The others are as bounded as the connections that wait for them.
        if sum(map(len, self._queues.values())) >= MAX_QUEUED:
            waiting = {p: deque(c for c in queue if c.notify) for p, queue in self._queues.items()}
            self._queues = {p: queue for p, queue in waiting.items() if queue}
        self._queues.setdefault(peer, deque()).append(check)
        if not self._working:
            threading.Thread(target=self._work, name="passwords", daemon=True).start()
            self._working = True

    def _work(self) -> None:
        while check := self._next():
            if check.passed is None:
                passed = self._verify(check.credentials)
                with self._lock:
                    (self._right if passed else self._wrong).append(self._digest(check.credentials))
                check.passed = passed
            if notify := check.notify:
                notify()

    def _next(self) -> Check | None:
        with self._lock:
            if not self._queues:
                self._working = False
                return None
            peer = next(iter(self._queues))
            queue = self._queues.pop(peer)
            check = queue.popleft()
            if queue:
                self._queues[peer] = queue
            check.passed = self._recall(check.credentials)
            return check

    def _verify(self, credentials: bytes) -> bool:
        user, _, password = credentials.partition(b":")
        if b"\0" in password:  # bcrypt 3 raises
            return False
        password = password[:_BCRYPT_INPUT_BYTES]
        hashed = self._hashes.get(user, self._costliest)
        if bcrypt.checkpw(password, hashed) and user in self._hashes:
            return True
        # Every refusal takes as long as the costliest hash, so its time does not tell which users exist.
        for cost in range(_cost(hashed), _cost(self._costliest)):
            bcrypt.hashpw(password, bcrypt.gensalt(cost))
        return False


def _cost(hashed: bytes) -> int:
    return int(hashed[4:6])
