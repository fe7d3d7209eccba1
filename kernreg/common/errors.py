"""How the library complains."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("kernreg_warnings", default=None)


class InputError(ValueError):
    """A file, table or argument cannot be used; the message names the cause."""


class DataWarning(UserWarning):
    """Something in the data was skipped or assumed."""


def warn(message: str) -> None:
    if (found := _collected.get()) is not None:
        found.append(message)
    else:
        warnings.warn(message, DataWarning, stacklevel=3)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """List this thread's warnings instead; `warnings.catch_warnings` is not thread-safe."""
    found: list[str] = []
    token = _collected.set(found)
    try:
        yield found
    finally:
        _collected.reset(token)
