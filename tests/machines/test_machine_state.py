import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from kernreg import machine_state
from kernreg.machines import state as machine

GIB = 1 << 30


@pytest.fixture
def fake_machine(tmp_path, monkeypatch):
    """Write files of an imaginary /proc and /sys, on a machine of 64 GiB with 48 available."""
    monkeypatch.setattr(machine, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(machine, "_SYS", tmp_path / "sys")
    monkeypatch.setattr(machine, "_LOAD_WINDOW", 0.005)
    memory = SimpleNamespace(total=64 * GIB, available=48 * GIB)
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: memory)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def test_state_has_exactly_the_recorded_columns():
    state = machine_state()
    assert tuple(state) == machine.MACHINE_COLUMNS
    assert state["cores"] >= 1
    assert 0 < state["free_memory"] <= state["memory_size"]


def test_values_are_converted_to_base_units(fake_machine, monkeypatch):
    frequency = SimpleNamespace(current=800.0, max=3400.0)
    monkeypatch.setattr(machine.psutil, "cpu_freq", lambda: frequency, raising=False)
    fake_machine(
        {
            "proc/cpuinfo": "model\t\t: 85\nmodel name\t: Acme  X9 @ 3.4GHz",
            "proc/loadavg": "0.10 0.20 0.30 4/812 999",
            "sys/devices/system/cpu/cpu0/cache/index0/size": "48K",
            "sys/devices/system/cpu/cpu0/cache/index3/size": "32768K",
        }
    )
    state = machine_state()
    assert state["cpu_type"] == "Acme X9 @ 3.4GHz"
    assert state["cpu_frequency"] == 3_400_000_000
    assert state["cache_size"] == 32 << 20
    assert state["load"] == 3  # the queue now, without the sampler; not the lagging averages
    assert (state["memory_size"], state["free_memory"]) == (64 * GIB, 48 * GIB)


@pytest.mark.parametrize("frequency", [None, SimpleNamespace(current=0.0, max=0.0)])
def test_what_is_not_exposed_is_missing(fake_machine, monkeypatch, frequency):
    monkeypatch.setattr(machine.psutil, "cpu_freq", lambda: frequency, raising=False)
    fake_machine(
        {
            "proc/loadavg": "0.00 0.00 0.00 0/0 0",
            "sys/devices/system/cpu/cpu0/cache/index0/size": "0K",
        }
    )
    state = machine_state()
    assert [state["cpu_frequency"], state["cache_size"], state["load"]] == [None, None, None]


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/step/memory.current": GIB,
            "sys/fs/cgroup/job/memory.max": 8 * GIB,
            "sys/fs/cgroup/job/memory.current": 3 * GIB,
            "sys/fs/cgroup/job/memory.stat": f"anon 5\ninactive_file {GIB}",
        },
        {
            "proc/self/cgroup": "5:cpu:/\n4:memory:/job",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": 8 * GIB,
            "sys/fs/cgroup/memory/job/memory.usage_in_bytes": 3 * GIB,
            "sys/fs/cgroup/memory/job/memory.stat": f"total_inactive_file {GIB}",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_memory_is_that_of_the_batch_slot(fake_machine, files):
    fake_machine(files)
    state = machine_state()
    assert (state["memory_size"], state["free_memory"]) == (8 * GIB, 6 * GIB)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_cores_follow_affinity():
    code = (
        "import os, kernreg; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "print(kernreg.machine_state()['cores'])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"
