"""Whether the service's memory stays level."""

import psutil

from benchmarks.commands.service_host import Client, hosted, post, question
from benchmarks.harness import markdown_table

MARKS = (10_000, 100_000, 500_000, 1_000_000)
AT_ONCE = 100


def resident_sizes():
    sizes = []
    with hosted() as (address, pid):
        for first in range(0, MARKS[-1], AT_ONCE):
            jobs = (
                question(n, f"new{n}" if n % 2 else None) for n in range(first, first + AT_ONCE)
            )
            Client(address).exchange(*(post("/v1/request", job) for job in jobs))
            if first + AT_ONCE in MARKS:
                sizes.append(psutil.Process(pid).memory_info().rss / 2**20)
    return sizes


def test_memory(benchmark):
    benchmark.extra_info["mib"] = benchmark.pedantic(resident_sizes)


def table(results):
    sizes = [f"{mib:.1f} MiB" for mib in results.info("test_memory")["mib"]]
    return (
        "The service's resident memory. Every second job has a name never seen before, and each "
        f"connection carries {AT_ONCE} requests.\n\n"
        + markdown_table(["after requests", *(f"{n:,}" for n in MARKS)], [["memory", *sizes]])
    )
