"""Whether the service's memory stays level."""

import psutil

from benchmarks.harness import markdown_table
from benchmarks.service_host import Client, hosted, post, question

MARKS = (10_000, 100_000, 500_000, 1_000_000)


def resident_sizes():
    sizes = []
    with hosted() as (address, pid):
        for number in range(MARKS[-1]):
            if number % 100 == 0:
                client = Client(address)
            name = f"new{number}" if number % 2 else None
            client.exchange(post("/v1/request", question(number, name)))
            if number + 1 in MARKS:
                sizes.append(psutil.Process(pid).memory_info().rss / 2**20)
    return sizes


def test_memory(benchmark):
    benchmark.extra_info["mib"] = benchmark.pedantic(resident_sizes)


def table(results):
    sizes = [f"{mib:.1f} MiB" for mib in results.info("test_memory")["mib"]]
    return (
        "The service's resident memory. Every second job has a name never seen before, and every "
        "hundredth request opens a new connection.\n\n"
        + markdown_table(["after requests", *(f"{n:,}" for n in MARKS)], [["memory", *sizes]])
    )
