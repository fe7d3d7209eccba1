"""The backfilling simulation against a slow one, and `replay --queue`."""

import json

import numpy as np
import pandas as pd
import pytest

import kernreg
from kernreg import InputError, Policy
from kernreg.compute.requests.backfill import backfill
from kernreg.jobs.evaluation.queue import Workload
from kernreg.jobs.table import as_job_table


def tick_by_tick(submit, runtime, cpus, first, own, processors, shortest_first, step, factor):
    """Whole seconds, and everything worked out afresh whenever a job comes or goes."""
    start, limit, jobs = {}, list(first), range(len(submit))
    for now in range(10**6):
        if len(start) == len(submit):
            return [start[j] for j in jobs]
        if now not in submit and all(start[j] + runtime[j] != now for j in start):
            continue
        running = [j for j in start if start[j] + runtime[j] > now]
        for j in running:
            while start[j] + limit[j] <= now:
                limit[j] = min(own[j], max(limit[j] + step, factor * limit[j]))

        def free(when, running=running):
            return processors - sum(cpus[j] for j in running if start[j] + limit[j] > when)

        waiting = [j for j in jobs if submit[j] <= now and j not in start]
        while waiting and cpus[waiting[0]] <= free(now):
            start[waiting[0]] = now
            running.append(waiting.pop(0))
        if waiting:
            head, *others = waiting
            ends = sorted(start[j] + limit[j] for j in running)
            reserved = next(end for end in ends if free(end) >= cpus[head])
            for j in sorted(others, key=lambda j: first[j] if shortest_first else 0):
                harmless = now + limit[j] <= reserved or free(reserved) - cpus[j] >= cpus[head]
                if cpus[j] <= free(now) and harmless:
                    start[j] = now
                    running.append(j)


@pytest.mark.parametrize("seed", range(12))
def test_start_times_are_those_of_a_slow_simulation(seed):
    rng = np.random.default_rng(seed)
    submit, own = np.sort(rng.integers(0, 400, 80)), rng.integers(1, 60, 80)
    runtime, first = rng.integers(1, own + 1), rng.integers(1, own + 1)
    arrays = [
        a.astype(float) for a in (submit, runtime, rng.choice([1, 1, 2, 5, 8], 80), first, own)
    ]
    shortest_first, factor = bool(seed % 2), float(1 + seed % 3)
    start, _ = backfill(*arrays, 8.0, shortest_first, np.array([3.0]), factor)
    assert start.tolist() == tick_by_tick(
        *(a.tolist() for a in arrays), 8, shortest_first, 3, factor
    )


def test_a_short_limit_lets_a_job_into_a_gap_and_overrunning_it_delays_the_next():
    # Two processors: a long job holds one, a wide job waits for both, and a third job arrives.
    def starts(limit, runtime):
        rows = [[0, 1, 2], [100, 10, runtime], [1, 2, 1], [100, 10, limit], [100, 10, 500]]
        return backfill(*np.array(rows, float), 2.0, False, np.array([20.0]), 1.0)[0].tolist()

    assert starts(500, 50) == [0, 100, 110]
    assert starts(60, 50) == [0, 100, 2]
    assert starts(60, 150) == [0, 152, 2]


def crowded(count=1500):
    """Three users with steady run times, who all ask for a day."""
    rng = np.random.default_rng(0)
    user = rng.choice(3, count, p=[0.7, 0.2, 0.1])
    runtime = np.round(np.array([200, 7200, 1800])[user] * rng.uniform(0.9, 1.1, count))
    submit = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        rng.exponential(1300, count).cumsum().round(), "s"
    )
    jobs = {"job_id": range(count), "user": user, "cpus": np.array([1, 3, 8])[user]}
    return pd.DataFrame(jobs).assign(
        submit=submit, start=submit, runtime=runtime, requested_time=86400.0
    )


def test_good_limits_shorten_the_slowdown_and_the_order_of_rows_does_not_matter():
    queue = kernreg.replay(crowded(), queue=True, processors=8).queue
    scores = queue.scores["shortest_first"]
    assert (queue.jobs, queue.processors, queue.recorded_wait) == (1200, 8, 0)
    assert scores["plan"]["slowdown"] < 0.7 * scores["users"]["slowdown"]
    assert scores["users"]["raises"] == scores["true"]["raises"] == 0 < scores["plan"]["raises"]
    shuffled = kernreg.replay(crowded().sample(frac=1, random_state=0), processors=8)
    assert shuffled.queue.scores["in_order"]["last_two"] == queue.scores["in_order"]["last_two"]


def test_the_policy_says_how_limits_are_raised_and_whose_stay():
    def raises(**rules):
        result = kernreg.replay(crowded(400), processors=8, policy=Policy(**rules))
        return result.queue.scores["in_order"]

    assert (
        raises(raise_factor=1, raise_at_least="1m")["plan"]["raises"] > raises()["plan"]["raises"]
    )
    spared = raises(exempt_users=[0, 1, 2])
    assert spared["plan"] == spared["users"]


def test_the_machine_is_the_most_that_was_ever_in_use():
    jobs = pd.DataFrame({"start": [0, 5, 10], "runtime": 10, "cpus": [4, 2, 3], "submit": 0})
    assert Workload.of(as_job_table(jobs)).processors == 6


def test_what_cannot_be_simulated_is_explained():
    jobs = crowded(50)
    for table, options, message in [
        (jobs.drop(columns=["submit", "start"]), {}, "submit times"),
        (jobs.drop(columns="start"), {}, "give processors"),
        (jobs, {"processors": 0}, "processors must be"),
        (jobs.assign(memory=1e9), {"target": "memory"}, "run time"),
    ]:
        with pytest.raises(InputError, match=message):
            kernreg.replay(table, queue=True, **options)
    with pytest.warns(kernreg.DataWarning) as caught:
        kernreg.replay(jobs, processors=1)
    assert [
        word in str(w.message) for word, w in zip(("wider", "only grows"), caught, strict=True)
    ] == [True] * 2


def test_the_command(run_cli, tmp_path):
    crowded(300).to_csv(log := tmp_path / "jobs.csv", index=False)
    text = run_cli(
        "replay", log, "--queue", "--processors", "8", "--predictions", tmp_path / "p.csv"
    ).stdout
    assert "simulated queue of 8 processors" in text and "true run times" in text
    written = pd.read_csv(tmp_path / "p.csv")
    assert (written["plan"] <= written["request"]).all()
    queue = json.loads(run_cli("replay", log, "--queue", "--json").stdout)["queue"]
    assert queue["scores"]["in_order"]["users"]["wait"] == 0  # the log's own peak is room enough


def test_the_machine_of_an_swf_log_and_its_plain_backfilling(real_data):
    """The figures are those of an independent simulation."""
    workload = Workload.of(kernreg.read_jobs(next(real_data.glob("logs/KTH-*"))))
    scores = workload.simulate(workload.limit, "in_order", [60], 1)
    assert (workload.processors, scores["slowdown"], scores["wait"]) == pytest.approx(
        (100, 83.62988, 6345.7595)
    )
