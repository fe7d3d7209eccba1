"""Measure a small application under many real states of this machine (Linux).

    python -m benchmarks.record_states

takes three to four minutes, wants an otherwise idle machine, and replaces the table that ships
with the package. Each state has one or two usable cores, up to three busy threads on each of
them, and up to 1 GiB of memory taken away. The table holds what `kernreg record` sampled, not the
settings that this script chose.
"""

import argparse
import ctypes
import hashlib
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from kernreg.machines.recording import record_run
from kernreg.machines.state import machine_state

STATES_TABLE = Path(__file__).parent.parent / "kernreg" / "data" / "machine-states.csv"

THREADS_PER_CORE = 3
DUTY_PERIOD = 0.03  # seconds; several fit in the window over which the load is sampled
BLOCK = 32 << 20
MAX_MEMORY = 1 << 30
WORK_SECONDS = 0.2  # of one idle core, whatever the machine

# Shares its work out among one process on each usable core, as a parallel job would.
APPLICATION = """
import hashlib, os, sys
cores = sorted(os.sched_getaffinity(0))
for core in cores:
    if os.fork() == 0:
        os.sched_setaffinity(0, {core})
        block = bytes(range(256)) * 4096
        for _ in range(int(sys.argv[1]) // len(cores)):
            hashlib.blake2b(block).digest()
        os._exit(0)
sys.exit(any([os.wait()[1] for _ in cores]))
"""


def rounds_of_work() -> int:
    """How many blocks the application must hash to use WORK_SECONDS of CPU time."""
    block = bytes(range(256)) * 4096
    began = time.process_time()
    for _ in range(100):
        hashlib.blake2b(block).digest()
    return 2 * round(WORK_SECONDS / (time.process_time() - began) * 100 / 2)


def keep_busy(core: int, duty: ctypes.c_double, parent: int) -> None:
    """Spin on `core` for the share `duty` of the time, for as long as the parent lives."""
    os.sched_setaffinity(0, {core})
    while os.getppid() == parent:
        began = time.monotonic()
        while time.monotonic() - began < duty.value * DUTY_PERIOD:
            pass
        if duty.value < 1:
            time.sleep((1 - duty.value) * DUTY_PERIOD)


@contextmanager
def background(cores: list[int]) -> Iterator[dict[int, list[ctypes.c_double]]]:
    """Start idle workers on each core, yield their duties, and end those workers afterwards."""
    context = multiprocessing.get_context("fork")
    duties = {core: [context.RawValue("d") for _ in range(THREADS_PER_CORE)] for core in cores}
    workers = []
    try:
        for core in cores:
            for duty in duties[core]:
                worker = context.Process(target=keep_busy, args=(core, duty, os.getpid()))
                worker.start()
                workers.append(worker)
        yield duties
    finally:
        for worker in workers:
            worker.kill()
            worker.join()


def record_states(table: Path, count: int, seed: int) -> None:
    """Append `count` runs to `table`, in random order so that drift cannot pass for an effect."""
    generator = random.Random(seed)
    cores = sorted(os.sched_getaffinity(0))[:2]
    most_blocks = min(MAX_MEMORY, psutil.virtual_memory().available // 4) // BLOCK
    command = [sys.executable, "-I", "-S", "-c", APPLICATION, str(rounds_of_work())]
    ballast: list[bytes] = []
    with background(cores) as duties:
        for done in range(count):
            usable = generator.sample(cores, generator.randint(1, len(cores)))
            busy = generator.uniform(0, THREADS_PER_CORE)
            # A walk, since a virtual machine can take seconds to hand out a fresh gigabyte.
            blocks = min(max(len(ballast) + generator.randint(-4, 4), 0), most_blocks)

            del ballast[blocks:]
            ballast += [b"\1" * BLOCK for _ in range(blocks - len(ballast))]
            os.sched_setaffinity(0, usable)
            for core in usable:
                for rank, duty in enumerate(duties[core]):
                    duty.value = min(max(busy - rank, 0), 1)
            time.sleep(1.5 * DUTY_PERIOD)  # Every worker has now seen its duty.

            usage = record_run(command, table, name="hash-blocks")
            if usage.exit_status != 0:
                sys.exit(f"the test application ended with status {usage.exit_status}")
            for core in usable:
                for duty in duties[core]:
                    duty.value = 0
            os.sched_setaffinity(0, cores)
            if (done + 1) % 20 == 0:
                print(f"{done + 1} of {count} states", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("-o", "--output", type=Path, default=STATES_TABLE)
    parser.add_argument("--states", type=int, default=280)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if (load := machine_state()["load"]) and float(load) > 0.3:
        print(f"warning: the machine is not idle (load {load})", file=sys.stderr)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:  # An interrupted run leaves the old table.
        table = Path(folder) / "states.csv"
        record_states(table, options.states, options.seed)
        shutil.copyfile(table, options.output)
    print(f"wrote {options.states} states to {options.output}", file=sys.stderr)


if __name__ == "__main__":
    main()
