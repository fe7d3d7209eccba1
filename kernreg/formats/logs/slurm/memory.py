"""What a job's memory was, from figures that Slurm polls for each step apart."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kernreg.common.errors import Count, warn
from kernreg.formats.cells.arrays import Floats, Mask, among, first_known, positive
from kernreg.formats.cells.quantities import sizes
from kernreg.formats.cells.sheet import Cells
from kernreg.formats.logs.job_columns import virtual_where, with_state
from kernreg.formats.logs.polling import POLL_SECONDS, is_at_limit, is_unsampled, trusted_memory
from kernreg.formats.logs.slurm.amounts import counts, or_resource
from kernreg.formats.logs.slurm.steps import Steps
from kernreg.formats.logs.slurm.timeline import Timeline

_RESIDENT = ("MaxRSS", "TRESUsageInMax", "TRESUsageInTot")


class Usage(NamedTuple):
    """For each step, or each job that has figures on its own row. Sizes are in bytes."""

    stated_tasks: Floats
    tasks: Floats  # at least 1
    largest_task: Floats
    size: Floats
    is_estimate: Mask  # the largest task times their number, for want of their sum

    @classmethod
    def of(cls, cells: Cells, fewest_tasks: Floats | None = None) -> "Usage":
        """The figures in these rows; `fewest_tasks` stands in for NTasks."""
        stated = counts(cells, "NTasks")
        tasks = np.fmax(stated if fewest_tasks is None else fewest_tasks, 1)
        task = sizes(cells.use("MaxRSS" if cells.peek(*_RESIDENT) else "MaxVMSize"))
        task = or_resource(task, cells, ("TRESUsageInMax",), "mem")
        is_estimate = tasks > 1
        size = task * tasks if is_estimate.any() else task
        if cells.use("TRESUsageInTot"):
            # One task is its own sum, which spares most of the lists a parse.
            total = np.where(stated == 1, task, np.nan)
            total = or_resource(total, cells, ("TRESUsageInTot",), "mem")
            size, is_estimate = (
                np.fmax(first_known(total, size), task),
                is_estimate & np.isnan(total),
            )
            task = first_known(task, size / tasks)
        return cls(stated, tasks, task, size, is_estimate)


def read_usage(cells: Cells, steps: Steps) -> tuple[Usage, Usage] | None:
    """The usage of the jobs' own rows and of the steps, if the export has any."""
    if not cells.peek(*_RESIDENT, "MaxVMSize", "NTasks"):
        return None
    nodes = None
    if cells.peek("NNodes") and not cells.peek("NTasks"):
        nodes = np.where(steps.is_batch, 1, counts(steps.cells, "NNodes"))
    return Usage.of(cells), Usage.of(steps.cells, nodes)


def memory_columns(
    cells: Cells,
    steps: Steps,
    usage: tuple[Usage, Usage],
    timeline: Timeline,
    job: Mapping[str, Any],
) -> dict[str, Any]:
    """The jobs' tasks and memory, and their states with the kills that only steps show.

    `job` holds the columns that have been read so far.
    """
    own, of_steps = usage
    columns: dict[str, Any] = {}
    if cells.peek("NTasks"):
        columns["tasks"] = np.fmax(steps.largest(of_steps.stated_tasks), own.stated_tasks)
    if not cells.peek(*_RESIDENT, "MaxVMSize"):
        return columns
    peak = positive(np.fmax(timeline.peak(of_steps.size), own.size))
    if not cells.peek(*_RESIDENT):
        return columns | virtual_where(peak)

    unknown = np.full(cells.rows, np.nan)
    nodes = np.fmax(job.get("nodes", unknown), 1)
    limit = job.get("requested_memory", unknown) / nodes
    on_node, fullest = of_steps.size, peak
    if (nodes > 1).any():
        on_node, alone = _on_fullest_node(steps, of_steps, nodes, job["cpus"])
        fullest = np.fmax(timeline.peak(on_node, alone), peak / nodes)
    step = steps.largest(on_node)
    task = step if on_node is of_steps.largest_task else steps.largest(of_steps.largest_task)
    task = np.fmax(task, own.largest_task)
    estimated = steps.any(of_steps.is_estimate) | own.is_estimate

    state = job["state"]
    completed = among(state, ["completed"])
    if (over := fullest > limit).any():
        # Polling cancels a step that is above the limit. The job only fails, or even goes on.
        cancelled = steps.in_state("CANCELLED")
        step_is_over = steps.largest(on_node, cancelled & ~of_steps.is_estimate) > limit
        killed = over & among(state, ["failed"]) & steps.any(cancelled) | completed & step_is_over
        columns["state"] = state = with_state(state, killed, "out_of_memory")
        completed &= ~killed
        # The share of a node is an upper estimate, and a job that completed did fit.
        fullest = np.where(over & completed & (nodes > 1), np.fmax(limit, task), fullest)
    runtime, elapsed = job["runtime"], timeline.elapsed
    too_short = is_unsampled(of_steps.largest_task[steps.is_launched], elapsed)
    blind = (runtime > POLL_SECONDS) & (2 * timeline.total(elapsed * too_short) > runtime)
    unsampled = is_unsampled(task, np.where(blind, 0, runtime))
    bound = (
        is_at_limit(fullest, limit)
        | is_at_limit(step, limit)
        | (completed & estimated & over)
        | blind
        | steps.out_of_memory
        # Without their times the steps were not added up, though they cannot have run in turn.
        | (~timeline.is_timed & (timeline.total(elapsed - 1) > runtime))
        | _tasks_unknown(cells, steps, of_steps, job.get("cpus", unknown))
    )
    columns |= trusted_memory(peak, state, unsampled, bound)
    if (nodes > 1).any():
        columns["fullest_node_memory"] = np.where(columns["memory"] > 0, fullest, np.nan)
    return columns


def _on_fullest_node(
    steps: Steps, usage: Usage, job_nodes: Floats, job_cpus: Floats
) -> tuple[Floats, Mask]:
    """The most that each step can have had on one node, and which steps had a node only."""
    allocated = steps.of_job(job_nodes)
    nodes = first_known(counts(steps.cells, "NNodes"), np.fmin(allocated, usage.tasks))
    nodes = np.where(steps.is_batch, 1, nodes)
    # Slurm fills nodes in turn: four tasks on two nodes can be three and one. The batch step
    # tells how many of the CPUs are on the first.
    first = steps.largest(counts(steps.cells, "AllocCPUS", "NCPUS"), steps.is_batch) / job_cpus
    share = np.where(first < 1, np.fmax(first, (1 - first) / np.fmax(job_nodes - 1, 1)), 0)
    by_cpus = np.where(nodes == allocated, np.round(usage.tasks * steps.of_job(share)), 0)
    tasks = np.fmax(np.ceil(usage.tasks / nodes), np.fmin(by_cpus, usage.tasks - nodes + 1))
    most = np.fmax(np.fmin(usage.size, usage.largest_task * tasks), usage.size / nodes)
    return most, nodes == 1


def _tasks_unknown(cells: Cells, steps: Steps, usage: Usage, cpus: Floats) -> Mask:
    if cells.peek("NTasks", "TRESUsageInTot"):
        return np.zeros(cells.rows, bool)
    measured = steps.any(steps.is_launched & (usage.size > 0))
    if (doubtful := measured & (cpus > 1)).any():
        warn(
            f"{cells.sheet.name}: MaxRSS is only a step's largest task, so the memory of ",
            Count(int(doubtful.sum()), "job"),
            " with several CPUs may be far too low; export TRESUsageInTot and NTasks",
            kind="tasks_unknown",
            place="MaxRSS",
        )
    return doubtful
