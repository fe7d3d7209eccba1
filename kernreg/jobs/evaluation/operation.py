"""A site in operation: the model learns at intervals, and its requests may become the limits."""

import numpy as np

from kernreg.common import progress
from kernreg.common.errors import collected_warnings
from kernreg.compute.requests.codes import ESTIMATE, FORECAST_COLUMNS, REQUEST
from kernreg.jobs.arrays import JobArrays, Labels
from kernreg.jobs.fitted import FittedState
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.states import STATES
from kernreg.jobs.store.records import Records


def operate(
    known: FittedState, records: Records, target: str, refresh: float | None, feedback: bool
) -> tuple[FittedState, np.ndarray]:
    """Observe and predict as a site would.

    Args:
        known: A predictor that has seen no job.
        records: The whole log, with its `source`.
        refresh: It learns at each multiple of these seconds since 1970; None is before every job.
        feedback: A request becomes the job's limit, and kills it if it needs more.

    Returns:
        The predictor after the last refresh, and each record's forecast.
    """
    site = _Site(records, target)
    by_submit = records.by_submit()
    submit = records["submit"][by_submit]
    times = submit if refresh is None else submit // refresh * refresh
    starts = np.flatnonzero(np.diff(times, prepend=-np.inf))
    forecasts = np.zeros((len(records), FORECAST_COLUMNS))
    under_way = by_submit[:0]
    for start, stop in zip(starts, [*starts[1:], len(times)], strict=True):
        progress.report(f"Replaying {target}", int(start), len(times))
        now, new = float(times[start]), by_submit[start:stop]
        # The log as a whole has been warned about already.
        with progress.listening(None), collected_warnings():
            known = known.learn(site.jobs.take(under_way), now)[0] if start else known
        jobs = NewJobs(site.jobs.take(new), known.store, np.nan)
        if target in known.models:
            forecasts[new] = known.forecast_table(jobs, target)
        else:
            forecasts[new, ESTIMATE] = forecasts[new, REQUEST] = records.limits(target)[new]
        under_way = np.append(under_way[site.end[under_way] > now], new)
        if feedback:
            site.enforce(new, forecasts[new, REQUEST])
    return known, forecasts


class _Site:
    """The log as the site's accounting would tell it, in the order of the records."""

    def __init__(self, records: Records, target: str) -> None:
        assert records.source is not None
        self._records, self._resource = records, (resource := RESOURCES[target])
        jobs, n = records.source.jobs.take(records.source.rows), len(records)
        self._states, self.end = records["state"].astype(np.intp), records["end"].copy()
        # Rows are told apart by their position, as a log may repeat an id or have none.
        labels = {name: column for name, column in jobs.labels.items() if name != "array_index"}
        labels["record_id"] = Labels(np.zeros(n, np.intp), ["replayed"])
        labels["state"] = Labels(self._states, list(STATES))
        numbers = jobs.numbers | {
            "array_index": np.arange(n, dtype=float),
            "submit": records["submit"],
        }
        for name in filter(None, (target, "end", resource.asked, resource.limit)):
            numbers[name] = jobs.number(name)
        self.jobs = JobArrays(n, numbers, labels)
        self._values = records.evidence(target)[0]

    def enforce(self, rows: np.ndarray, requests: np.ndarray) -> None:
        """Run these jobs under our requests in the place of their own."""
        rows, requests = rows[requests > 0], requests[requests > 0]
        resource, target, numbers = self._resource, self._resource.name, self.jobs.numbers
        own = self._records.limits(target)[rows]
        numbers[resource.asked][rows], numbers[resource.limit][rows] = own, requests
        needed = np.fmin(self._values[rows], own if resource.grows_while_running else np.nan)
        killed = (requests < needed) & (self._values[rows] > 0)
        rows, requests = rows[killed], requests[killed]
        numbers[target][rows] = requests
        self._states[rows] = STATES.index(resource.killed_as)
        if resource.grows_while_running:
            numbers["end"][rows] = self.end[rows] = self._records["start"][rows] + requests
        elif (fullest := f"fullest_node_{target}") in numbers:
            numbers[fullest][rows] = np.nan
