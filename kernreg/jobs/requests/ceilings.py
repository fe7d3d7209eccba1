"""The most that a request may be where the policy does not say: what the log shows to be possible.

A round limit that is the largest of several scripts' is taken for that of their queue, or else of
the site. Without one, the ceiling is twice the largest need, and a larger input lifts it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernreg.common.optional import pd
from kernreg.compute.requests.floors import stale_after
from kernreg.jobs.requests.own_past import family_of, is_round
from kernreg.jobs.resources import RUNTIME, Resource
from kernreg.jobs.states import COMPLETED
from kernreg.jobs.store.records import SIZES, Records

_OVER_NEED = 2.0
# What a finished job shows. Only maxima are taken, so a minimum is that of a negative.
_LIMIT, _MINUS_LIMIT, _NEED, _FAMILY, _MINUS_FAMILY, _NODES, _INPUTS = range(7)


class Ceilings(NamedTuple):
    """For one resource. Amounts are those of one node, if it is held by the node.

    Attributes:
        features: The model's columns that may measure an input.
        presets: The limits are a workflow's presets, which tell nothing of the site's.
    """

    resource: Resource
    features: Sequence[str] = ()
    presets: bool = False

    def of_job(self, records: Records, job: Any, now: float, amount: float) -> tuple[float, bool]:
        """For one job's fields: the ceiling, and whether it is a limit of the site.

        If the `amount` is below it, this may be any number between the two.
        """

        def compute() -> tuple[Any, np.ndarray, np.ndarray]:
            shown, own = self._shown(records), records["queue"] == job["queue"]
            site = np.array([np.fmax.reduce(column, initial=np.nan) for column in shown])
            queue = np.array([np.fmax.reduce(column[own], initial=np.nan) for column in shown])
            running = np.setdiff1d(np.flatnonzero(records["end"] == np.inf), records.replaced)
            return self._base(site, queue), site, running

        base, site, running = records.shared((self, job["queue"]), compute)
        if not amount > (least := float(base[0])):
            return least, False
        first_start = _starts(records, now, running).min() if len(running) else np.inf
        ceiling, strict = self._lifted(records, job, now - first_start, site, *base)
        return float(ceiling), bool(strict)

    def of_jobs(self, records: Records, jobs: Any, rows: np.ndarray, times: Any) -> Any:
        """The same for these rows of `jobs`, from the records that had ended at these times."""
        records = records.in_order()
        n, known = len(records), np.searchsorted(records["end"], times, side="right")
        names = ("queue", "nodes", "cpus", *self._inputs(records))
        chosen, shown = (
            {name: jobs[name][rows] for name in names},
            pd.DataFrame(np.column_stack(self._shown(records))),
        )

        def most(of_records: np.ndarray, of_jobs: np.ndarray) -> np.ndarray:
            """The maxima so far, among the records with each job's key."""
            codes, keys = pd.factorize(of_records)
            wanted, order = (
                pd.Index(keys).get_indexer(of_jobs),
                np.argsort(codes, kind="stable"),
            )
            so_far = shown.fillna(-np.inf).groupby(codes).cummax().to_numpy()
            latest = order[np.searchsorted(codes[order] * n + order, wanted * n + known) - 1]
            found = (codes[latest] == wanted) & (latest < known)
            return np.where(found & (-np.inf < so_far[latest].T), so_far[latest].T, np.nan)

        starts = np.append(_starts(records, times.max(), slice(None)), np.inf)
        first_start = np.minimum.accumulate(starts[::-1])[::-1]
        site, queue = (
            most(np.zeros(n), np.zeros(len(rows))),
            most(records["queue"], chosen["queue"]),
        )
        elapsed = times - first_start[known]
        return self._lifted(records, chosen, elapsed, site, *self._base(site, queue))

    def _shown(self, records: Records) -> list[np.ndarray]:
        name = self.resource.name
        limit, value = np.fmax(records.limits(name), records.enforced_limits(name)), records[name]
        # Or each kill at a limit of ours would lift the ceiling.
        need = np.where((records["state"] == COMPLETED) | ~(limit > 0), value, np.nan)
        nodes, family = self._nodes(records, 1), family_of(records)
        amounts = [limit / nodes, -limit / nodes, need / nodes, family, -family, nodes]
        ran = (records["end"] < np.inf) & ((value > 0) | (records["runtime"] > 0))
        return [np.where(ran, each, np.nan) for each in (*amounts, *self._sizes(records, records))]

    def _inputs(self, records: Records) -> list[str]:
        features = (name for name in self.features if name not in SIZES)
        return ["file_size", "events", *(name for name in features if not records.is_label(name))]

    def _sizes(self, records: Records, jobs: Any) -> list[Any]:
        """More processors hold more, and fewer take longer."""
        cores = jobs["cpus"] ** (1.0 if self.resource.per_node else -1.0)
        return [cores, *(jobs[name] for name in self._inputs(records))]

    def _nodes(self, jobs: Any, unknown: Any) -> Any:
        return np.where(jobs["nodes"] > 0, jobs["nodes"], unknown) ** self.resource.per_node

    def _base(self, site: np.ndarray, queue: np.ndarray) -> tuple[Any, Any]:
        """The ceiling for any input, and whether it is a limit of the site."""
        ceiling = np.fmax(site[_LIMIT], _OVER_NEED * np.fmax(site[_NEED], -site[_MINUS_LIMIT]))
        strict = False
        for most in () if self.presets else (site, queue):
            holds = is_round(self.resource, most[_LIMIT]) & (most[_FAMILY] > -most[_MINUS_FAMILY])
            # Where limits are not enforced, or not always stated, jobs live on beyond them.
            holds &= ~(most[_NEED] > _OVER_NEED * most[_LIMIT])
            ceiling, strict = np.where(holds, most[_LIMIT], ceiling), strict | holds
        return ceiling, strict

    def _lifted(
        self, records: Records, jobs: Any, elapsed: Any, site: np.ndarray, ceiling: Any, strict: Any
    ) -> Any:
        """The `_base` for these jobs. `elapsed` is that of the longest-running job."""
        seen = np.where(site[_INPUTS:] > 0, site[_INPUTS:], np.nan)
        growth = np.fmax(np.array(self._sizes(records, jobs)) / seen, 1)
        growth = growth[0] * growth[1:].max(axis=0)
        # Twice the largest need has room for a slightly larger input already.
        lifted = site[_NEED] * np.minimum(_OVER_NEED * growth, (_OVER_NEED + 1) * (growth - 1))
        if self.resource.grows_while_running:
            lifted = np.fmax(lifted, _OVER_NEED * elapsed)
        ceiling = np.where(strict | np.isnan(ceiling), ceiling, np.fmax(ceiling, lifted))
        return ceiling * self._nodes(jobs, site[_NODES]), strict


def _starts(records: Records, now: float, rows: np.ndarray | slice) -> np.ndarray:
    """Without those of the jobs that are no longer believed to run."""
    start, end, limit = (records[name][rows] for name in ("start", "end", RUNTIME.limit))
    return np.where((end == np.inf) & (now - start > stale_after(limit)), np.inf, start)
