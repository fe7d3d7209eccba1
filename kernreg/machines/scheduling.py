"""Assign tasks with known durations to machines so that the last one ends early.

Three greedy plans (min-min, longest first, each task on its fastest machine) are each improved by
moving and swapping tasks away from the slot that ends last. Where memory keeps tasks from running
side by side, a greedy plan that tracks memory competes too. The shortest plan wins.
"""

import heapq
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernreg.common.units import ceil_div

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# Bounds on the local search, in pairs of tasks compared. Counting work rather than seconds keeps
# the plan the same on every machine.
_MAX_PAIRS_PER_STEP = 200_000
_MAX_PAIRS = 40_000_000
_MIN_GAIN = 1e-9


@dataclass(frozen=True)
class Schedule:
    """For each task: its machine, its slot on that machine, and when it starts and ends."""

    machine: Indices
    slot: Indices
    start: Floats
    end: Floats

    @property
    def makespan(self) -> float:
        """The last end, in seconds."""
        return float(self.end.max(initial=0.0))


def schedule(times: Floats, slots: Indices, needs: Floats, capacities: Floats) -> Schedule:
    """Plan tasks, each of which must be able to run somewhere.

    Args:
        times: Seconds, of shape (tasks, machines); inf where a task may not run.
        slots: How many tasks each machine runs at once.
        needs: Each task's bytes. Those that run together fit their machine's `capacities`.
    """
    times = np.where((needs[:, None] <= capacities) & (slots > 0), times, np.inf)
    slots = np.minimum(slots, max(len(times), 1))
    machine_of_slot = np.repeat(np.arange(len(slots)), slots)
    plans = []
    for greedy in (_min_min, _longest_first, _fastest_machine):
        slot_of_task = _improve(times, machine_of_slot, greedy(times, machine_of_slot))
        plans.append(_timetable(times, machine_of_slot, slot_of_task, needs, capacities))
    largest = np.sort(needs)[::-1]
    if any(largest[:count].sum() > size for count, size in zip(slots, capacities, strict=True)):
        shortest = times.min(axis=1)
        for priority in (shortest, shortest * needs):
            order = np.argsort(-priority, kind="stable")
            plans.append(_earliest_end(times, slots, needs, capacities, order))
    return min(plans, key=lambda plan: plan.makespan)


def _min_min(times: Floats, machine_of_slot: Indices) -> Indices:
    """Again and again, place the task that can end soonest."""
    machines = np.arange(times.shape[1])
    queues = np.argsort(times, axis=0, kind="stable")
    heads = np.zeros(len(machines), dtype=np.intp)
    loads = np.zeros(len(machine_of_slot))
    slot_of_task = np.full(len(times), -1, dtype=np.intp)
    for _ in range(len(times)):
        while (taken := slot_of_task[queues[heads, machines]] >= 0).any():
            heads += taken
        tasks = queues[heads, machines][machine_of_slot]
        ends = loads + times[tasks, machine_of_slot]
        slot = ends.argmin()
        slot_of_task[tasks[slot]] = slot
        loads[slot] = ends[slot]
    return slot_of_task


def _longest_first(times: Floats, machine_of_slot: Indices) -> Indices:
    """From the longest task down, place each where it ends soonest."""
    loads = np.zeros(len(machine_of_slot))
    slot_of_task = np.empty(len(times), dtype=np.intp)
    for task in np.argsort(-times.min(axis=1), kind="stable"):
        ends = loads + times[task, machine_of_slot]
        slot = slot_of_task[task] = ends.argmin()
        loads[slot] = ends[slot]
    return slot_of_task


def _fastest_machine(times: Floats, machine_of_slot: Indices) -> Indices:
    """The plan with the least work in all, however unbalanced."""
    fastest = np.where(times == times.min(axis=1, keepdims=True), times, np.inf)
    return _longest_first(fastest, machine_of_slot)


def _improve(times: Floats, machine_of_slot: Indices, slot_of_task: Indices) -> Indices:
    """Relieve the slot that ends last, by a move or else a swap, until neither helps."""
    every_task = np.arange(len(times))
    pairs = 0
    while pairs < _MAX_PAIRS:
        machine_of_task = machine_of_slot[slot_of_task]
        durations = times[every_task, machine_of_task]
        loads = np.bincount(slot_of_task, durations, minlength=len(machine_of_slot))
        last = loads.argmax()
        tasks = np.flatnonzero(slot_of_task == last)
        if len(tasks) == 0:
            break
        max_tasks = max(_MAX_PAIRS_PER_STEP // (len(times) + len(loads)), 1)
        tasks = tasks[np.argsort(-durations[tasks], kind="stable")][
            :: ceil_div(len(tasks), max_tasks)
        ]
        pairs += len(tasks) * (len(times) + len(loads))
        relieved = loads[last] - durations[tasks, None]
        target = loads[last] * (1 - _MIN_GAIN)

        moves = np.maximum(relieved, loads + times[tasks][:, machine_of_slot])
        swaps = np.maximum(
            relieved + times[:, machine_of_slot[last]],
            loads[slot_of_task] - durations + times[tasks][:, machine_of_task],
        )
        if min(moves.min(), swaps.min()) >= target:
            break
        if moves.min() <= swaps.min():
            row, slot = divmod(int(moves.argmin()), len(loads))
            slot_of_task[tasks[row]] = slot
        else:
            row, other = divmod(int(swaps.argmin()), len(times))
            slot_of_task[[tasks[row], other]] = slot_of_task[other], last
    return slot_of_task


class _Machine:
    """A machine on which tasks start in the order given, each as early as it fits."""

    def __init__(self, slots: int, capacity: float) -> None:
        self._idle = list(range(slots))
        self._running: list[tuple[float, int, float]] = []  # a heap of (end, slot, need)
        self._free = capacity
        self._now = 0.0

    def earliest_start(self, need: float) -> float:
        now, free, has_slot = self._now, self._free, bool(self._idle)
        for end, _, held in sorted(self._running):
            if has_slot and need <= free:
                break
            now, free, has_slot = end, free + held, True
        return now

    def run(self, duration: float, need: float) -> tuple[int, float]:
        """Start a task, and return its slot and its start."""
        self._now = self.earliest_start(need)
        while self._running and self._running[0][0] <= self._now:
            _, slot, held = heapq.heappop(self._running)
            heapq.heappush(self._idle, slot)
            self._free += held
        slot = heapq.heappop(self._idle)
        heapq.heappush(self._running, (self._now + duration, slot, need))
        self._free -= need
        return slot, self._now


def _timetable(
    times: Floats,
    machine_of_slot: Indices,
    slot_of_task: Indices,
    needs: Floats,
    capacities: Floats,
) -> Schedule:
    """Turn each slot's tasks, longest first, into start times that respect memory."""
    machine_of_task = machine_of_slot[slot_of_task]
    durations = times[np.arange(len(times)), machine_of_task]
    starts = np.empty(len(times))
    loads = np.zeros(len(machine_of_slot))
    for task in np.argsort(-durations, kind="stable"):
        starts[task] = loads[slot_of_task[task]]
        loads[slot_of_task[task]] += durations[task]
    assigned = np.where(machine_of_task[:, None] == np.arange(times.shape[1]), times, np.inf)
    slots = np.bincount(machine_of_slot, minlength=times.shape[1])
    return _earliest_end(assigned, slots, needs, capacities, np.argsort(starts, kind="stable"))


def _earliest_end(
    times: Floats, slots: Indices, needs: Floats, capacities: Floats, order: Indices
) -> Schedule:
    """Take the tasks in `order`, and start each on the machine where it ends soonest."""
    machines = [_Machine(*limits) for limits in zip(slots, capacities, strict=True)]
    chosen, slot = np.empty((2, len(times)), dtype=np.intp)
    start = np.empty(len(times))
    for task in order:
        allowed = np.flatnonzero(np.isfinite(times[task]))
        starts = [machines[machine].earliest_start(needs[task]) for machine in allowed]
        best = chosen[task] = allowed[(times[task, allowed] + starts).argmin()]
        slot[task], start[task] = machines[best].run(times[task, best], needs[task])
    return Schedule(chosen, slot, start, start + times[np.arange(len(times)), chosen])
