"""Running functions on workers so that Dask can repeat whatever a dead worker took with it."""

import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any
from uuid import uuid4

import dask
from dask.delayed import Delayed
from distributed import Client, Future

from kernreg.common import progress
from kernreg.common.errors import collected_warnings
from kernreg.compute.threads import one_thread, spans
from kernreg.distributed.cluster import thread_count

_CHUNK_BYTES = 8_000_000  # Dask warns of a task above 10 MB
_AHEAD = 2  # results for each thread

# A token that sibling tasks share, and a number. Dask hands siblings out as threads fall free.
Place = tuple[str, int]


def task(
    function: Callable[..., Any], *inputs: Any, name: str, place: Place | None = None
) -> Delayed:
    """`function` of other tasks' results, on one thread.

    Bind plain data with `partial`: Dask searches `inputs`, and rebuilds what it finds there.
    """
    token, number = place or (uuid4().hex, 0)
    key = (f"kernreg_{name}-{token}", number)
    return dask.delayed(partial(_confined, function))(*inputs, dask_key_name=key)


def _confined(function: Callable[..., Any], *inputs: Any) -> Any:
    # Nobody reads a worker's warnings; tasks return those that the user should see.
    with one_thread(), collected_warnings():
        return function(*inputs)


def upload(client: Client, value: Any) -> list[Future]:
    """Send a value once, for `unpack`.

    It travels inside tasks, which the scheduler keeps. Scattered data would die with its worker.
    """
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return [
        client.submit(bytes, data[start:stop], pure=False)
        for start, stop in spans(len(data), _CHUNK_BYTES)
    ]


def unpack(chunks: Sequence[bytes]) -> Any:
    """A copy of what was uploaded."""
    return pickle.loads(b"".join(chunks))


def in_order(client: Client, tasks: list[Delayed]) -> Iterator[Any]:
    """The results one by one, with only a few computed ahead of whoever takes them."""
    futures = map(client.compute, tasks)
    running = deque(islice(futures, _AHEAD * thread_count(client)))
    while running:
        result = running.popleft().result()
        running.extend(islice(futures, 1))
        yield result


def results(client: Client, tasks: Sequence[Delayed], stage: str) -> list[Any]:
    """The results in order, so that of several errors the first is raised, as on one machine."""
    waiting = client.compute(list(tasks))[::-1]
    done: list[Any] = []
    try:
        while waiting:
            progress.report(stage, len(done), len(tasks))
            done.append(waiting.pop().result())
    finally:
        for future in waiting:
            future.release()
    return done
