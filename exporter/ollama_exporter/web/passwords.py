"""Basic authentication against bcrypt hashes, checked off the server's thread."""

import asyncio
import base64
import hmac
import os
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

import bcrypt

_MAX_REMEMBERED = 256
_BCRYPT_INPUT_BYTES = 72  # Go's bcrypt ignores the rest, and Python's raises from 5.0 on
_HASHING = ThreadPoolExecutor(1, "passwords")


class Passwords:
    """A password that has passed once passes again at once, whatever else is waiting.

    The others are hashed one at a time, in turns by client address. So a flood of wrong passwords takes
    one core at most, and delays a first login from another address by one hash.
    """

    def __init__(self, hashes: Mapping[str, str]) -> None:
        self._hashes = {user.encode(): hashed.encode() for user, hashed in hashes.items()}
        self._costliest = max(self._hashes.values(), key=_cost)
        self._key = os.urandom(32)
        # Kept apart, so that wrong passwords cannot push the right ones out.
        self._right: deque[bytes] = deque(maxlen=_MAX_REMEMBERED)
        self._wrong: deque[bytes] = deque(maxlen=_MAX_REMEMBERED)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def check(self, authorization: str, peer: str) -> bool:
        scheme, _, encoded = authorization.partition(" ")
        try:
            credentials = base64.b64decode(encoded.strip(), validate=True)
        except ValueError:
            return False
        if scheme.lower() != "basic" or b":" not in credentials:
            return False
        digest = hmac.digest(self._key, credentials, "sha256")
        if not self._is_known(digest):
            async with self._turns.setdefault(peer, asyncio.Lock()):
                await asyncio.wrap_future(_HASHING.submit(self._learn, credentials, digest))
        return digest in self._right

    def _is_known(self, digest: bytes) -> bool:
        return digest in self._right or digest in self._wrong

    def _learn(self, credentials: bytes, digest: bytes) -> None:
        if not self._is_known(digest):
            (self._right if self._verify(credentials) else self._wrong).append(digest)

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
