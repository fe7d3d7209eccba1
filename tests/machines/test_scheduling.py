import itertools

import numpy as np
import pytest

from kernreg.machines.scheduling import schedule


def unlimited(times, slots):
    return schedule(times, np.array(slots), np.zeros(len(times)), np.full(len(slots), np.inf))


def plain_min_min(times):
    loads, waiting = [0.0] * times.shape[1], set(range(len(times)))
    while waiting:
        end, task, m = min(
            (loads[m] + times[t, m], t, m) for t in waiting for m in range(len(loads))
        )
        loads[m] = end
        waiting.remove(task)
    return max(loads)


def plain_longest_first(times):
    loads = [0.0] * times.shape[1]
    for row in sorted(times.tolist(), key=min, reverse=True):
        end, machine = min((load + row[m], m) for m, load in enumerate(loads))
        loads[machine] = end
    return max(loads)


def optimum(times):
    choices = np.array(list(itertools.product(range(times.shape[1]), repeat=len(times))))
    loads = [((choices == m) * times[:, m]).sum(axis=1) for m in range(times.shape[1])]
    return np.max(loads, axis=0).min()


def random_times(generator, tasks, machines):
    work, speed = generator.lognormal(3, 1, (tasks, 1)), generator.uniform(1, 3, machines)
    return work / speed * generator.lognormal(0, 0.3, (tasks, machines))


def test_a_swap_mends_the_classic_failure_of_longest_first():
    times = np.array([[3.0], [3], [2], [2], [2]])
    assert unlimited(times, [2]).makespan == 6


@pytest.mark.parametrize("seed", range(10))
def test_never_worse_than_min_min_or_longest_first(seed):
    times = random_times(np.random.default_rng(seed), 40, 4)
    textbook = min(plain_min_min(times), plain_longest_first(times))
    assert unlimited(times, [1] * 4).makespan <= textbook * (1 + 1e-12)


def test_close_to_the_optimum_on_small_problems():
    problems = [random_times(np.random.default_rng(seed), 8, 3) for seed in range(30)]
    ratios = [unlimited(times, [1] * 3).makespan / optimum(times) for times in problems]
    assert min(ratios) > 1 - 1e-12
    assert np.mean(ratios) < 1.02


@pytest.mark.parametrize("seed", range(25))
def test_plans_respect_slots_memory_and_forbidden_machines(seed):
    generator = np.random.default_rng(seed)
    times = np.round(random_times(generator, 30, 4) / 5)  # with ties, and tasks that take no time
    times[:, 1:][generator.random((30, 3)) < 0.3] = np.inf
    slots = np.array([3, *generator.integers(0, 5, 3)])
    needs = generator.integers(0, 9, 30).astype(float)
    capacities = np.array([8, *generator.integers(2, 20, 3)], dtype=float)

    plan = schedule(times, slots, needs, capacities)

    assert np.isfinite(plan.makespan)
    np.testing.assert_array_equal(plan.end - plan.start, times[range(30), plan.machine])
    assert (plan.slot < slots[plan.machine]).all()
    assert (needs <= capacities[plan.machine]).all()
    for machine, moment in zip(plan.machine, plan.start, strict=True):
        running = (plan.machine == machine) & (plan.start <= moment) & (moment < plan.end)
        assert len(set(plan.slot[running])) == running.sum()
        assert needs[running].sum() <= capacities[machine]


def test_slots_that_memory_cannot_fill_attract_no_work():
    times = np.tile([10.0, 12.0], (4, 1))
    plan = schedule(times, np.array([4, 4]), np.full(4, 8.0), np.array([8.0, 32.0]))
    assert plan.makespan == 12
