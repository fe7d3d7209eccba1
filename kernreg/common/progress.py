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


@contextmanager
def portion(stage: str, start: float, stop: float) -> Iterator[None]:
    """Show inner reports as the stretch from `start` to `stop` (of 1) of one longer stage."""
    outer, furthest = _listener.get(), start

    def forward(_: str, done: float, total: float) -> None:
        nonlocal furthest
        furthest = max(furthest, start + (stop - start) * done / total)
        if outer:
            outer(stage, furthest, 1)

    forward(stage, 0, 1)
    with listening(forward if outer else None):
        yield
    forward(stage, 1, 1)
