"""How long a caller waits for the service, beside an endpoint of the same server that is empty."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

from benchmarks.commands.service_host import (
    HISTORY,
    SAVE_EVERY,
    Client,
    batch_log,
    hosted,
    post,
    question,
)
from benchmarks.harness import duration, markdown_table, times

PATHS = ("/empty", "/v1/request")
SECONDS = 5.0
PAUSE = 0.001  # between requests while the service learns, which leaves it a core to do so
# Jobs in each post, and how many posts are at hand.
LEARNING = {"one job a post": (1, 20_000), "1,000 jobs a post": (1000, 200)}


@pytest.fixture(scope="module")
def address():
    with hosted() as (path, _):
        yield path


def latencies(address, fresh=False, pause=0.0):
    """For each path, the median and the 99th percentile. The paths take turns."""
    requests = [[post(path, question(n)) for path in PATHS] for n in range(3500)]
    client, seconds, end = Client(address), [], time.monotonic() + SECONDS
    while time.monotonic() < end:
        for request in requests[len(seconds) // 2 % len(requests)]:
            if pause:
                time.sleep(pause)
            start = time.perf_counter()
            (Client(address) if fresh else client).exchange(request)
            seconds.append(time.perf_counter() - start)
    by_path = np.reshape(seconds, (-1, len(PATHS))).T
    return {
        path: np.quantile(some, [0.5, 0.99]).tolist()
        for path, some in zip(PATHS, by_path, strict=True)
    }


@contextmanager
def teaching(address, first, size, count):
    """Post jobs without a pause, and list the posts that were acknowledged."""
    records = batch_log(first, size * count).to_dict("records")
    posts = [post("/v1/jobs", records[i : i + size]) for i in range(0, len(records), size)]
    client, done, stop = Client(address), [], threading.Event()
    client.exchange(posts.pop(0))  # loads the machine code

    def teach():
        while posts and not stop.is_set():
            done.append(client.exchange(posts.pop(0)))

    (thread := threading.Thread(target=teach)).start()
    try:
        yield done
        assert thread.is_alive(), "the learning ended before the measurement"
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("fresh", [False, True])
def test_idle(benchmark, address, fresh):
    benchmark.extra_info.update(benchmark.pedantic(latencies, (address, fresh)))


@pytest.mark.parametrize("name", LEARNING)
def test_learning(benchmark, address, name):
    size, count = LEARNING[name]
    first = HISTORY + 20_000 * (size > 1)
    with teaching(address, first, size, count) as done:
        benchmark.extra_info.update(benchmark.pedantic(latencies, (address, False, PAUSE)))
        benchmark.extra_info["learnt"] = size * len(done) / SECONDS


def table(results):
    cases = {
        "idle, one connection": "test_idle[False]",
        "idle, a connection for each request": "test_idle[True]",
        **{f"learning, {name}": f"test_learning[{name}]" for name in LEARNING},
    }
    rows = []
    for case, test in cases.items():
        info = results.info(test)
        (empty, _), (median, worst) = (info[path] for path in PATHS)
        learnt = f"{info['learnt']:,.0f}" if "learnt" in info else "-"
        rows.append(
            [
                case,
                duration(empty),
                duration(median),
                times(median / empty),
                duration(worst),
                learnt,
            ]
        )
    header = [
        "service",
        "empty endpoint",
        "`/v1/request`",
        "relative",
        "99th percentile",
        "jobs learnt a second",
    ]
    return (
        f"Median round trips for one job on a Unix socket, with a model of {HISTORY:,} synthetic "
        "jobs and a policy. The empty endpoint gets the same body, and neither reads it nor checks "
        f"the caller. While learning, the service is taught without a pause and saves every "
        f"{SAVE_EVERY:g} s.\n\n" + markdown_table(header, rows)
    )
