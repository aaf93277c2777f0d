"""Waits for a descriptor. select() refuses those above 1,023, which a busy proxy leads to."""

import select


def until_readable(descriptor: int, timeout: float | None = None) -> bool:
    """A negative descriptor is never readable."""
    poll = select.poll()
    if descriptor >= 0:
        poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(None if timeout is None else timeout * 1000))
