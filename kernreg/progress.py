"""Progress of long work. Silent unless somebody listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float, float], None]

_listener: ContextVar[Listener | None] = ContextVar("kernreg_progress", default=None)


def report(stage: str, done: float, total: float) -> None:
    if listener := _listener.get():
        listener(stage, done, total)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send this thread's reports to `listener`; None mutes inner work."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
