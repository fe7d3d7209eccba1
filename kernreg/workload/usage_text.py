"""A usage report in words and cells, the same for the terminal and the page."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from kernreg.common.display import UNKNOWN, Quantity, number, percent
from kernreg.common.text import category_text, counted, in_words, readable
from kernreg.common.units import DAY, HOUR, MINUTE
from kernreg.workload.usage import Usage

Table = tuple[list[str], list[list[str]]]

_ENDINGS = {"failed": "failed", "timeout": "ran out of time", "out_of_memory": "ran out of memory"}


def _clock(seconds: float) -> str:
    """As Slurm writes it, so that it can go into a script."""
    days, rest = divmod(round(seconds), DAY)
    time = f"{rest // HOUR:02}:{rest % HOUR // MINUTE:02}:{rest % MINUTE:02}"
    return f"{days}-{time}" if days else time


def _amount(value: float) -> str:
    return number(value) if value >= 0.01 or value == 0 else "<0.01"


def _label(value: Any) -> str:
    return readable(category_text(value), 48)


_size, _count = Quantity("memory", "B").show, "{:,.0f}".format
# For each column its heading, and how a value is written.
_CELLS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "job_id": ("job", _label),
    "end": ("ended", "{:%Y-%m-%d %H:%M}".format),
    "jobs": ("jobs", _count),
    "timeout": ("timeouts", _count),
    "out_of_memory": ("out of memory", _count),
    "core_hours": ("core-hours", _amount),
    "earlier_core_hours": ("in earlier attempts", _amount),
    "gpu_hours": ("GPU-hours", _amount),
    "idle_core_hours": ("idle core-hours", _amount),
    "unused_gib_hours": ("unused GiB-hours", _amount),
    "time_efficiency": ("time used", percent),
    "cpu_efficiency": ("CPU used", percent),
    "memory_efficiency": ("memory used", percent),
    "runtime": ("elapsed", _clock),
    "requested_time": ("limit", _clock),
    "cpu_time": ("CPU time", _clock),
    "wait": ("waited", _clock),
    "mean_wait": ("mean wait", _clock),
    "cpus": ("CPUs", _count),
    "gpus": ("GPUs", _count),
    "memory": ("peak", _size),
    "requested_memory": ("asked", _size),
    "asked_time": ("asks", _clock),
    "most_time": ("longest", _clock),
    "suggested_time": ("ask time", _clock),
    "most_cpus": ("busy", "{:,.1f}".format),
    "suggested_cpus": ("ask CPUs", _count),
    "asked_memory": ("asks", _size),
    "most_memory": ("peak", _size),
    "suggested_memory": ("ask memory", _size),
}
_GROUP_COLUMNS = (
    *("jobs", "timeout", "out_of_memory", "core_hours", "earlier_core_hours", "gpu_hours"),
    "time_efficiency",
    *("cpu_efficiency", "idle_core_hours", "memory_efficiency", "unused_gib_hours"),
)
_JOB_COLUMNS = (
    *("job_id", "user", "name", "state", "runtime", "requested_time", "time_efficiency", "cpus"),
    *("gpus", "cpu_efficiency", "memory", "requested_memory", "memory_efficiency"),
)
_ADVICE_COLUMNS = (
    *("user", "name", "jobs", "asked_time", "most_time", "suggested_time", "cpus", "most_cpus"),
    *("suggested_cpus", "asked_memory", "most_memory", "suggested_memory"),
)
_RARE = ("timeout", "out_of_memory", "gpus", "gpu_hours", "earlier_core_hours")
_PRESENT = {
    "suggested_time": "asked_time",
    "suggested_cpus": "cpus",
    "suggested_memory": "asked_memory",
}
LEGEND = (
    "Time used is run time over the limit; CPU used is CPU time over the cores held; memory used "
    "is the peak over the request. Sums weigh each job by its size and length."
)
ADVICE_LEGEND = (
    "The scripts that should change: what each asks for now, the most that its recent runs "
    "needed, and what to ask for. Mind that a run unlike those may need more. Memory is that of "
    "the whole job."
)


def findings(usage: Usage) -> list[str]:
    """The period and its totals in sentences, the headline first."""
    totals, known = usage.totals, {name for name, value in usage.totals.items() if value == value}

    def covering(name: str) -> str:
        count = totals[f"{name}_jobs"]
        return f" (known for {count:,} of {totals['jobs']:,} jobs)" * (count < totals["jobs"])

    headline = counted(totals["jobs"], "synthetic job" if usage.synthetic else "job")
    if len(users := usage.jobs["user"].dropna().unique()):
        headline += f" of {_label(users[0]) if len(users) == 1 else counted(len(users), 'user')}"
    headline += " ended"
    if usage.since is not None and usage.until is not None:
        headline += f" {period_text(usage.since, usage.until)}"
    if "core_hours" in known:
        headline += f", and held {_amount(totals['core_hours'])} core-hours{covering('core_hours')}"
    elif "hours" in known:
        headline += f", and ran for {_amount(totals['hours'])} hours on an unknown number of cores"
    if totals["gpu_hours"] > 0:
        headline += f" and {_amount(totals['gpu_hours'])} GPU-hours"
    lines = [f"{headline}."]
    if totals["earlier_core_hours"] > 0:
        lines.append(
            f"Of those, {_amount(totals['earlier_core_hours'])} core-hours went into earlier "
            "attempts, which were interrupted and run again."
        )
    if "cpu_efficiency" in known:
        lines.append(
            f"They kept their cores {percent(totals['cpu_efficiency'])} busy{covering('cpu')}: "
            f"{_amount(totals['idle_core_hours'])} core-hours were held and idle."
        )
    if "memory_efficiency" in known:
        lines.append(
            f"At their peaks they used {percent(totals['memory_efficiency'])} of the memory that "
            f"they held{covering('memory')}: {_amount(totals['unused_gib_hours'])} GiB-hours were "
            "never used."
        )
    if "time_efficiency" in known:
        lines.append(
            f"They ran for {percent(totals['time_efficiency'])} of their time limits"
            f"{covering('time')}. The rest is handed back, but long limits keep the scheduler from "
            "filling gaps."
        )
    if ended := [f"{totals[state]:,} {how}" for state, how in _ENDINGS.items() if totals[state]]:
        lost = totals["lost_core_hours"]
        after = f", after {_amount(lost)} core-hours" if lost > 0 else ""
        lines.append(f"{in_words(ended)}{after}.")
    if totals["unfinished"]:
        lines.append(
            f"Not counted: {counted(totals['unfinished'], 'job')} still running or pending."
        )
    if usage.memory_is_request:
        lines.append("Memory is left out: the log's figures only repeat the requests.")
    elif usage.virtual_memory:
        lines.append("The log records virtual memory, which is more than jobs really occupy.")
    return lines


def period_text(since: pd.Timestamp, until: pd.Timestamp) -> str:
    """Such as `from 2024-03-01 to 2024-04-01`; with the time of day where the period is short."""
    form = "%Y-%m-%d" if until - since >= pd.Timedelta(days=3) else "%Y-%m-%d %H:%M"
    return f"from {since:{form}} to {until:{form}}"


def labels(values: Iterable[Any]) -> list[str]:
    """The values that name a group."""
    return ["unknown" if pd.isna(value) else category_text(value) for value in values]


def main_table(usage: Usage, rows: pd.DataFrame, more: Sequence[str] = ()) -> Table:
    """These rows of `usage.table`, in the usual columns and `more`."""
    usual = (*usage.by, *_GROUP_COLUMNS) if usage.by else _JOB_COLUMNS
    return _table(usage, rows, usual, [*usage.by, *more])


def worth_changing(usage: Usage) -> pd.DataFrame:
    """The rows of `usage.advice` that suggest something other than the present request."""
    advice = usage.advice
    changes = [advice[new].notna() & (advice[new] != advice[old]) for new, old in _PRESENT.items()]
    return advice[pd.concat(changes, axis=1).any(axis=1)]


def advice_table(usage: Usage, rows: pd.DataFrame) -> Table:
    """These rows of `usage.advice`, without the resources that there is no advice on."""
    silent = [new.partition("_")[2] for new in _PRESENT if rows[new].isna().all()]
    usual = [name for name in _ADVICE_COLUMNS if name.partition("_")[2] not in silent]
    return _table(usage, rows, usual, ())


def _table(usage: Usage, rows: pd.DataFrame, usual: Sequence[str], kept: Sequence[str]) -> Table:
    """A usual column is left out if it says nothing."""
    dull = {name for name in usual if rows[name].isna().all()}
    dull |= {name for name in _RARE if name in usual and not (rows[name] > 0).any()}
    dull |= {"user"} if usage.jobs["user"].nunique() == 1 else set()
    header, columns = [], []
    for name in dict.fromkeys([*(n for n in usual if n in kept or n not in dull), *kept]):
        heading, write = _CELLS.get(name, (name, _amount if name.endswith("_hours") else _label))
        cells = [UNKNOWN if pd.isna(value) else write(value) for value in rows[name].tolist()]
        if _PRESENT.get(name) in rows:
            same = rows[name] == rows[_PRESENT[name]]
            cells = ["same" if keep else cell for cell, keep in zip(cells, same, strict=True)]
        header.append(heading)
        columns.append(cells)
    return header, [list(row) for row in zip(*columns, strict=True)]
