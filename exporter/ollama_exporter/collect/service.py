"""What running under systemd adds."""

import contextlib
import logging
import os
import resource
import socket

log = logging.getLogger(__name__)

_MCL_CURRENT_ON_FAULT = 1 | 4


def notify(message: str) -> None:
    """sd_notify is one datagram, so it works without systemd-python too."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, contextlib.suppress(OSError):
            manager.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)


def watchdog_seconds() -> float:
    return int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6


def stay_in_memory() -> None:
    """A host that is short of memory drops Python's own code, which MemoryMin= does not cover."""
    unlimited = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY
    if unlimited and "NOTIFY_SOCKET" in os.environ:
        import ctypes

        if ctypes.CDLL(None, use_errno=True).mlockall(_MCL_CURRENT_ON_FAULT):
            log.info("cannot lock the program in memory: %s", os.strerror(ctypes.get_errno()))
