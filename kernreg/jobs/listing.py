"""A model's recurring jobs, and their standing requests under its policy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.optional import pd, text_dtype
from kernreg.jobs import answers
from kernreg.jobs.fitted import FittedState
from kernreg.jobs.requests import standing
from kernreg.jobs.resources import LIMITED
from kernreg.jobs.store.records import LABELS, SIZES, Records
from kernreg.jobs.table import as_job_table


def recurring(records: Records, by: Sequence[str], min_jobs: int) -> pd.DataFrame:
    """Groups of jobs, largest first, with their count and the columns of their latest job."""
    by = list(dict.fromkeys([by] if isinstance(by, str) else by))
    if not by or not {*by} <= {*LABELS, *SIZES}:
        wrong = next((repr(name) for name in by if name not in (*LABELS, *SIZES)), "nothing")
        raise InputError(
            f"jobs cannot be grouped by {wrong}; use some of {', '.join((*LABELS, *SIZES))}"
        )
    jobs = records.take(records.by_submit()).frame((*LABELS, *SIZES))[[*LABELS, *SIZES]]
    jobs["jobs"] = jobs.groupby(by, dropna=False)[by[0]].transform("size")
    jobs = jobs.drop_duplicates(by, keep="last")
    jobs = jobs[jobs["jobs"] >= min_jobs].sort_values("jobs", ascending=False, kind="stable")
    return jobs[list(dict.fromkeys([*by, "jobs", *jobs.columns]))].reset_index(drop=True)


def standing_requests(
    known: FittedState,
    by: Sequence[str],
    min_jobs: int,
    risks: answers.Risks,
    changes: Mapping[str, Any],
) -> pd.DataFrame:
    """See `JobPredictor.standing_requests`."""
    by = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    records = known.store.records.in_order()
    groups, keys = recurring(records, by, min_jobs), records.frame(by)[by]
    numbers = keys.groupby(by, dropna=False).ngroup().to_numpy()
    lately = keys.assign(number=numbers)[records["end"] > known.store.clock - standing.IN_FORCE]
    groups = groups.merge(lately.drop_duplicates("number"), on=by)
    number = groups.pop("number")
    if "name" not in by:  # the request is for the whole group, not for its program that ran last
        groups["name"] = pd.Series(index=groups.index, dtype=text_dtype())
    figures = {}
    for resource in (each for each in LIMITED if each.name in known.models):
        options = known.models[resource.name].options
        risk = risks[resource.name] or options.risk
        work_risk = options.work_risk if options.work_risk != options.risk else risk
        found = standing.figures(records, numbers, resource, risk, work_risk).reindex(number)
        nodes = groups["nodes"].fillna(1) if resource.per_node else pd.Series(1, groups.index)
        figures[resource] = (found := found.set_axis(groups.index)), nodes
        groups[resource.limit] = (found["most_asked"] * nodes).fillna(groups[resource.limit])
    usual = answers.for_table(known, known.new_jobs(groups), risks, plan=False)
    groups = as_job_table(groups.assign(**changes)) if changes else groups
    after = known.new_jobs(groups)
    listed = groups.assign(**answers.for_table(known, after, risks, plan=False))
    for resource, (found, nodes) in figures.items():
        estimate, own = f"{resource.name}_estimate", pd.Series(after.fields[resource.limit])
        # What the changes add to the model's estimate, they add to the group's needs.
        scale = nodes * np.fmax(listed[estimate] / usual[estimate], 1)
        request = standing.advised(found, own, scale, resource)
        request = known.policies[resource.name].to_advice(after, request, groups["jobs"])
        # No one number leaves a group as it is whose jobs are not one script.
        mixed = found["mixed"].eq(True) & (resource.limit not in changes)
        listed[f"{resource.name}_request"] = pd.Series(request).mask(mixed & (request == own))
        listed[estimate] = np.minimum(scale * found["usual"], request)
        listed[f"{resource.name}_used"] = nodes * found["largest"]
    return listed.assign(support=listed["jobs"].astype(float), basis="own") if figures else listed
