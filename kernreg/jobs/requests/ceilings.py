"""The most that a request may be where the policy does not say: what the log shows to be possible.

A round limit that is the largest of several scripts' is taken for that of their queue, or else of
the site. Without one, the ceiling is twice the largest need, and a larger input lifts it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernreg.compute.requests.floors import stale_after
from kernreg.jobs.requests.own_past import family_of, is_round
from kernreg.jobs.resources import RUNTIME, Resource
from kernreg.jobs.states import COMPLETED
from kernreg.jobs.store.records import SIZES, Records

_OVER_NEED = 2.0
# What a finished job shows. Only maxima are taken, so a minimum is that of a negative.
_LIMIT, _MINUS_LIMIT, _NEED, _FAMILY, _MINUS_FAMILY, _NODES, _INPUTS = range(7)
_KEYS: dict[str, Callable[[Any], Any]] = {
    "site": lambda jobs: 0 * jobs["queue"],
    "queue": lambda jobs: jobs["queue"],
    "family": family_of,
}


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

        def most(kind: str) -> np.ndarray:
            def compute() -> np.ndarray:
                alike = _KEYS[kind](records) == key
                return np.fmax.reduce(self._shown(records)[alike], initial=np.nan)

            return records.shared((self, kind, key := _KEYS[kind](job)), compute)

        least = records.shared(
            (self, "least", job["queue"]), lambda: float(self._base(most("site"), most("queue"))[0])
        )
        if not amount > least:
            return least, False
        running = np.setdiff1d(np.flatnonzero(records["end"] == np.inf), records.replaced)
        first_start = _starts(records, now)[running].min(initial=np.inf)
        ceiling, strict = self._lifted(records, job, now - first_start, most)
        return float(ceiling), bool(strict)

    def of_jobs(self, records: Records, jobs: Any, rows: np.ndarray, times: Any) -> Any:
        """The same for these rows of `jobs`, from the records that had ended at these times."""
        records = records.in_order()
        n, known = len(records), np.searchsorted(records["end"], times, side="right")
        names = ("user", "name", "job_type", "queue", "nodes", "cpus", *self._inputs(records))
        chosen, shown = (
            {name: jobs[name][rows] for name in names},
            pd.DataFrame(self._shown(records)),
        )

        def most(kind: str) -> np.ndarray:
            codes, keys = pd.factorize(_KEYS[kind](records))
            wanted, order = (
                pd.Index(keys).get_indexer(_KEYS[kind](chosen)),
                np.argsort(codes, kind="stable"),
            )
            so_far = shown.fillna(-np.inf).groupby(codes).cummax().to_numpy()
            latest = order[np.searchsorted(codes[order] * n + order, wanted * n + known) - 1]
            found = (codes[latest] == wanted) & (latest < known)
            return np.where(found & (-np.inf < so_far[latest].T), so_far[latest].T, np.nan)

        starts = np.append(_starts(records, times.max()), np.inf)
        first_start = np.minimum.accumulate(starts[::-1])[::-1]
        return self._lifted(records, chosen, times - first_start[known], most)

    def _shown(self, records: Records) -> np.ndarray:
        def compute() -> np.ndarray:
            name = self.resource.name
            limit, value = (
                np.fmax(records.limits(name), records.enforced_limits(name)),
                records[name],
            )
            # Or each kill at a limit of ours would lift the ceiling.
            need = np.where((records["state"] == COMPLETED) | ~(limit > 0), value, np.nan)
            nodes, family = self._nodes(records, 1), family_of(records)
            amounts = [limit / nodes, -limit / nodes, need / nodes, family, -family, nodes]
            shown = np.column_stack([*amounts, *self._sizes(records, records)])
            ran = (records["end"] < np.inf) & ((value > 0) | (records["runtime"] > 0))
            return np.where(ran[:, None], shown, np.nan)

        return records.shared((self, "shown"), compute)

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
        self, records: Records, jobs: Any, elapsed: Any, most: Callable[[str], np.ndarray]
    ) -> Any:
        """`elapsed` is that of the job which has been running for longest."""
        site, family = most("site"), most("family")
        ceiling, strict = self._base(site, most("queue"))
        like = np.where(family[_NEED] > 0, family, site)
        seen = np.where(like[_INPUTS:] > 0, like[_INPUTS:], np.nan)
        growth = np.fmax(np.array(self._sizes(records, jobs)) / seen, 1)
        lifted = _OVER_NEED * like[_NEED] * growth[0] * growth[1:].max(axis=0)
        if self.resource.grows_while_running:
            lifted = np.fmax(lifted, _OVER_NEED * elapsed)
        ceiling = np.where(strict | np.isnan(ceiling), ceiling, np.fmax(ceiling, lifted))
        return ceiling * self._nodes(jobs, site[_NODES]), strict


def _starts(records: Records, now: float) -> np.ndarray:
    """Without those of the jobs that are no longer believed to run."""
    start, limit = records["start"], records[RUNTIME.limit]
    return np.where((records["end"] == np.inf) & (now - start > stale_after(limit)), np.inf, start)
