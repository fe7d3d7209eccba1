"""What jobs asked for and used in a period, what that wasted, and what to ask for instead."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError
from kernreg.common.text import column_key
from kernreg.common.units import GIB, HOUR
from kernreg.jobs import selection
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.column_names import match_columns
from kernreg.jobs.schema import CORE_COLUMNS
from kernreg.jobs.states import FINAL_STATES, UNFINISHED_STATES
from kernreg.jobs.store.plausibility import plausible
from kernreg.jobs.table import (
    as_job_table,
    core_time,
    has_values,
    is_synthetic,
    memory_is_virtual,
    with_columns,
)
from kernreg.workload import advice

_NEEDED = (
    *CORE_COLUMNS,
    "gpus",
    "earlier_core_time",
    "asked_time",
    "asked_memory",
    "fullest_node_memory",
)
_LISTED = (
    *("job_id", "user", "name", "state", "end", "wait", "runtime", "requested_time"),
    *("time_efficiency", "cpus", "nodes", "gpus", "cpu_time", "cpu_efficiency", "memory"),
    *("requested_memory", "memory_efficiency", "core_hours", "earlier_core_hours"),
)
_SUGGESTED = ("suggested_time", "suggested_cpus", "suggested_memory")
# For each resource: the sums of what was given, used and wasted, over the jobs that tell both.
RESOURCES = {
    "time": ("requested_core_hours", "elapsed_core_hours", "unused_core_hours"),
    "cpu": ("measured_core_hours", "cpu_hours", "idle_core_hours"),
    "memory": ("requested_gib_hours", "used_gib_hours", "unused_gib_hours"),
}
_COUNTS = ("jobs", *FINAL_STATES, *(f"{name}_jobs" for name in ("core_hours", *RESOURCES)))
_MIN_STATED_LIMITS = 20


@dataclass(frozen=True)
class Usage:
    """What `usage` found. Durations are seconds and sizes bytes, unless a name says otherwise.

    Attributes:
        since, until: The period asked for, or else that of the jobs; None if they have no times.
        by: The columns that `groups` is split by; empty where the jobs are to be listed.
        totals: The sums and efficiencies of all finished jobs.
        groups: The same for each group, most core-hours first, with the advice for its main script.
        advice: For each script, most core-hours first: what it asks, needs, and should ask for.
        jobs: Each job with its efficiencies, in the order of their end; unfinished ones last.
        memory_is_request: The log's memory only repeats the requests, so it was left out.
    """

    since: pd.Timestamp | None
    until: pd.Timestamp | None
    by: list[str]
    totals: dict[str, float]
    groups: pd.DataFrame = field(repr=False)
    advice: pd.DataFrame = field(repr=False)
    jobs: pd.DataFrame = field(repr=False)
    synthetic: bool
    virtual_memory: bool
    memory_is_request: bool

    kind = "usage"

    @property
    def table(self) -> pd.DataFrame:
        """What was asked for: the groups, or with `by="job"` the jobs."""
        return self.groups if self.by else self.jobs

    def column(self, name: str) -> str:
        """The column of `table` that a name means, in any spelling."""
        return match_columns([name], self.table.columns, "the report")[0]

    def sorted_by(self, name: str) -> Self:
        """With `table` sorted by a column: amounts largest first; efficiencies and text rising."""
        name = self.column(name)
        rising = name.endswith("_efficiency") or self.table[name].dtype.kind not in "iuf"
        table = self.table.sort_values(name, ascending=rising, kind="stable", ignore_index=True)
        return replace(self, groups=table) if self.by else replace(self, jobs=table)

    def to_dict(self) -> dict[str, Any]:
        """Nested dicts and lists, with None for what is unknown. It holds `groups` or `jobs`."""
        frames = {"groups" if self.by else "jobs": self.table, "advice": self.advice}
        facts = {name: v for name, v in vars(self).items() if not isinstance(v, pd.DataFrame)}
        for name in ("since", "until"):
            facts[name] = facts[name] and facts[name].isoformat()
        facts["totals"] = {name: v if v == v else None for name, v in self.totals.items()}
        return facts | {name: _plain_rows(frame) for name, frame in frames.items()}


def usage(
    jobs: Any,
    by: str | Sequence[str] = "user",
    since: Any = None,
    until: Any = None,
    *,
    where: Mapping[str, Any] | None = None,
    model: Any = None,
    columns: Sequence[str] = (),
) -> Usage:
    """Compare what jobs asked for with what they used, in time, CPU and memory.

    Args:
        by: Any columns, "account", "year", "month" or "day"; or "job" to list the jobs.
        since, until: A job counts whole in the period in which it ended; `until` is not part of
            it. Each is a date, a time, or a duration before now, such as "7d".
        where: Only jobs with these values, such as `{"user": "ann", "state": ["failed", "TO"]}`.
            Nothing in the result comes from any other user's jobs, unless through `model`. A
            `job_id` may also be that of an array, or the name of an output file.
        model: A JobPredictor. Its standing requests are suggested, where it has them.
        columns: Further columns of the table to show in `Usage.jobs`.
    """
    if model is not None and getattr(model, "kind", "") != "jobs":
        raise InputError(f"the model must be one of a job log, not a {type(model).__name__}")
    table = as_job_table(jobs)
    if not has_values(table, "state"):
        raise InputError("no job has a state or a run time; with sacct, export State and Elapsed")
    first, last = selection.moment(since, "since"), selection.moment(until, "until")
    chosen = selection.matching(table, where or {})
    # Advice rests on all that these users had run by then, whatever else was selected.
    theirs = _possible(table[table["user"].isin(chosen["user"])] if "user" in table else table)
    chosen = selection.in_period(theirs.loc[chosen.index], first, last)
    names = [by] if isinstance(by, str) else list(by)
    listing = [column_key(name) for name in names] in ([], ["job"])
    if names == ["user"] and not has_values(chosen, "user"):  # the default must suit any log
        names = [next((name for name in ("name", "job_type") if has_values(chosen, name)), "state")]
    keys = [] if listing else [selection.key_column(chosen, name, "group by") for name in names]
    keys = list({key.name: key for key in keys}.values())
    extra = [
        selection.key_column(chosen, n, "show") for n in columns if n not in (*_LISTED, *_SUGGESTED)
    ]

    copied = copies_requests(chosen.get("memory"), chosen.get("requested_memory"))
    theirs = _measured(theirs, copied)
    shown, past = theirs[theirs.index.isin(chosen.index)], theirs[theirs["finished"]]
    past = past if last is None else past[~(past["end"] >= last)]
    scripts = advice.script_numbers(theirs)
    amounts = _amounts(finished := shown[shown["finished"]])
    tips = advice.advise(past, scripts[past.index], model)
    spent = amounts[["jobs", "core_hours", "hours"]].groupby(scripts).sum(min_count=1)
    tips = tips.loc[spent.index].join(spent)

    rows = shown[list(_LISTED)].join(
        tips[list(_SUGGESTED)].reindex(scripts).set_axis(scripts.index)
    )
    rows = rows.assign(**{str(column.name): column for column in extra if column.name not in rows})
    totals = _with_efficiencies(amounts.sum(min_count=1).to_frame().T).iloc[0].to_dict()
    counts = {name: int(np.nan_to_num(totals[name])) for name in totals if name in _COUNTS}
    times = shown["end"].dropna()
    return Usage(
        since=first or (times.min() if len(times) else None),
        until=last or (times.max() if len(times) else None),
        by=[str(key.name) for key in keys],
        totals=totals | counts | {"unfinished": len(shown) - len(finished)},
        groups=_groups(amounts, keys, scripts, tips),
        advice=_by_core_hours(tips.dropna(subset=_SUGGESTED, how="all")),
        jobs=rows.reset_index(drop=True),
        synthetic=is_synthetic(chosen),
        virtual_memory=memory_is_virtual(chosen),
        memory_is_request=copied,
    )


def copies_requests(used: "pd.Series[float] | None", limit: "pd.Series[float] | None") -> bool:
    """Some logs record what was allocated in the place of what was used."""
    if used is None or limit is None:
        return False
    ratio = (used / limit)[(limit > 0) & (used > 0)]
    return len(ratio) >= _MIN_STATED_LIMITS and bool(((ratio - 1).abs() < 0.01).mean() > 0.95)


def _possible(jobs: pd.DataFrame) -> pd.DataFrame:
    """One run time of decades would swamp every sum."""
    checked, flawed = plausible(JobArrays.of_table(jobs), -np.inf)
    wrong = {name: flawed & np.isnan(values) for name, values in checked.numbers.items()}
    return jobs.assign(**{n: jobs[n].mask(wrong[n]) for n in jobs if n in wrong and wrong[n].any()})


def _measured(table: pd.DataFrame, memory_is_request: bool) -> pd.DataFrame:
    """The jobs in the order of their end, with every column that is needed, and efficiencies."""
    jobs = with_columns(table, _NEEDED)
    jobs["cpu_time"] = jobs["cpu_time"].where(jobs["cpu_time"] > 0)  # 0 is "not measured"
    held, earlier = core_time(jobs) / HOUR, jobs["earlier_core_time"] / HOUR
    never_ran = (jobs["state"] == "cancelled") & jobs["runtime"].isna() & jobs["start"].isna()
    finished = ~jobs["state"].isin(UNFINISHED_STATES)
    memory = jobs["memory"] * (np.nan if memory_is_request else 1)
    # A job that ended between two samples has no measured peak; one killed for memory used it all.
    killed = jobs["state"] == "out_of_memory"
    bound, share = jobs.get("memory_is_bound", False) & ~killed, memory / jobs["requested_memory"]
    jobs = jobs.assign(
        finished=finished,
        end=selection.end_dates(jobs).where(finished),
        wait=(jobs["start"] - jobs["submit"]).dt.total_seconds().clip(lower=0),
        memory=memory,
        asked_time=jobs["asked_time"].fillna(jobs["requested_time"]),
        asked_memory=jobs["asked_memory"].fillna(jobs["requested_memory"]),
        time_efficiency=jobs["runtime"] / jobs["requested_time"],
        last_core_hours=held,
        core_hours=held.mask(never_ran & held.notna().any(), 0).add(earlier, fill_value=0),
        earlier_core_hours=earlier,
        cpu_efficiency=(jobs["cpu_time"] / HOUR / held).where(finished & (held > 0)),
        memory_efficiency=share.mask(killed & (share < 1), 1).where(finished & ~bound),
    )
    return jobs.sort_values(["finished", "end"], ascending=[False, True], kind="stable")


def _amounts(jobs: pd.DataFrame) -> pd.DataFrame:
    """What adds up over jobs; null where a job does not tell."""
    hours, held, cpus = jobs["runtime"] / HOUR, jobs["last_core_hours"], jobs["cpus"]
    given = {
        "time": jobs["requested_time"] / HOUR * cpus,
        "cpu": held,
        "memory": jobs["requested_memory"] / GIB * hours,
    }
    columns = {"jobs": pd.Series(1, jobs.index)}
    columns |= {state: jobs["state"] == state for state in FINAL_STATES}
    columns |= {"hours": hours, "core_hours": jobs["core_hours"]}
    columns["core_hours_jobs"] = jobs["core_hours"].notna()
    columns["earlier_core_hours"] = earlier = jobs["earlier_core_hours"]
    columns["gpu_hours"] = hours.add(earlier / cpus, fill_value=0) * jobs["gpus"]
    columns["lost_core_hours"] = held * jobs["state"].isin(("failed", "timeout", "out_of_memory"))
    for resource, (whole, used, wasted) in RESOURCES.items():
        share = jobs[f"{resource}_efficiency"]
        amount = given[resource].where(share.notna())
        columns[whole], columns[used] = amount, amount * share
        columns[wasted] = amount * (1 - share).clip(lower=0)
        columns[f"{resource}_jobs"] = amount.notna()
    limited = jobs["time_efficiency"].notna()
    if cpus.isna().all():  # then each job weighs as much as its limit
        columns["time_jobs"] = limited
    weight = (jobs["requested_time"] if cpus.isna().all() else given["time"]).where(limited)
    columns |= {"_limit": weight, "_elapsed": weight * jobs["time_efficiency"]}
    return pd.DataFrame(columns | {"_wait": jobs["wait"], "_waited": jobs["wait"].notna()})


def _with_efficiencies(sums: pd.DataFrame) -> pd.DataFrame:
    ratios = {f"{name}_efficiency": columns[:2] for name, columns in RESOURCES.items()}
    ratios |= {"time_efficiency": ("_limit", "_elapsed"), "mean_wait": ("_waited", "_wait")}
    shares = {n: sums[part] / sums[of].where(sums[of] > 0) for n, (of, part) in ratios.items()}
    return sums.filter(regex="^[^_]").assign(**shares)


def _groups(
    amounts: pd.DataFrame,
    keys: "list[pd.Series[Any]]",
    scripts: "pd.Series[int]",
    tips: pd.DataFrame,
) -> pd.DataFrame:
    if not keys:
        return pd.DataFrame()
    keys = [key[amounts.index] for key in keys]
    grouped = amounts.groupby(keys, dropna=False)
    sums = _with_efficiencies(grouped.sum(min_count=1))
    # A group's main script is the one with most core-hours of those that there is advice for.
    advised = scripts[amounts.index].isin(tips.dropna(subset=_SUGGESTED, how="all").index)
    spent = amounts["core_hours"].fillna(amounts["hours"])[advised]
    spent = spent.groupby([grouped.ngroup(), scripts]).sum()
    main = spent.sort_values(kind="stable").groupby(level=0).tail(1).index
    script = pd.Series(main.get_level_values(1), main.get_level_values(0)).reindex(range(len(sums)))
    asked = ["name", "asked_time", "cpus", "asked_memory", *_SUGGESTED]
    main_tips = tips[asked].reindex(script).set_axis(sums.index)
    main_tips = main_tips.rename(columns={"name": "main_script", "cpus": "asked_cpus"})
    both = pd.concat([sums, main_tips], axis=1)
    return _by_core_hours(both.drop(columns=both.index.names, errors="ignore").reset_index())


def _by_core_hours(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.sort_values(["core_hours", "hours"], ascending=False, ignore_index=True)


def _plain_rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    times = frame.select_dtypes("datetime")
    frame = frame.assign(**{name: times[name].dt.strftime("%Y-%m-%dT%H:%M:%S") for name in times})
    rows = frame.to_numpy(object, na_value=None).tolist()
    return [dict(zip(frame.columns, row, strict=True)) for row in rows]
