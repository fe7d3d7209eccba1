"""When each of a job's steps ran, and so which of them add up."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernreg.formats.cells.arrays import Floats, Mask, distinct, first_known
from kernreg.formats.cells.dates import Times
from kernreg.formats.cells.shortcuts import last_bytes, may_repeat
from kernreg.formats.cells.text import as_text
from kernreg.formats.logs.slurm.amounts import seconds
from kernreg.formats.logs.slurm.steps import Steps


@dataclass(frozen=True)
class Timeline:
    """Seconds, for the launched steps. The batch and extern steps last as long as their job."""

    steps: Steps
    start: Floats
    end: Floats
    elapsed: Floats
    is_timed: Mask  # for each job

    @classmethod
    def of(cls, steps: Steps, moments: Mapping[str, Times]) -> "Timeline":
        """From the launched steps' `start` and `end`, as far as the export has them."""
        cells = steps.launches
        start, end = (
            (moments[name] - np.datetime64(0, "s")) / np.timedelta64(1, "s")
            if name in moments
            else np.full(cells.rows, np.nan)
            for name in ("start", "end")
        )
        end[end < start] = np.nan  # the clocks went back
        elapsed = first_known(seconds(cells, "Elapsed"), end - start)
        start = first_known(start, end - elapsed)
        has_fields = len(moments) + bool(cells.peek("Elapsed", "ElapsedRaw")) >= 2
        untimed = steps.is_launched.copy()
        untimed[untimed] = np.isnan(start)
        is_timed = has_fields & ~steps.any(untimed)
        repeat = _is_repeat(steps, start)
        start[repeat | (not has_fields)] = elapsed[repeat] = np.nan
        return cls(steps, start, first_known(end, start + elapsed), elapsed, is_timed)

    def peak(self, sizes: Floats, on_one_node: Mask | None = None) -> Floats:
        """For each job, the greatest sum of `sizes` (one for each step) at any time; 0 if none.

        With `on_one_node`, such steps add up only with those on the same node.
        """
        steps = self.steps
        job, launched = steps.job[steps.is_launched], sizes[steps.is_launched]
        column = steps.launches.peek("NodeList")
        if on_one_node is None or not column:
            others = self._concurrent(job, launched, steps.jobs + 1)
        else:
            alone = on_one_node[steps.is_launched]
            names, node = distinct(as_text(column.values))
            place, places = pd.factorize(job * (len(names) + 1) + node + 1)
            by_node = self._concurrent(place, np.where(alone, launched, 0), len(places))
            fullest = np.zeros(steps.jobs + 1)
            np.maximum.at(fullest, places // (len(names) + 1), by_node)
            fullest += self._concurrent(job, np.where(alone, 0, launched), steps.jobs + 1)
            others = np.minimum(fullest, self._concurrent(job, launched, steps.jobs + 1))
        batch, extern = (
            np.fmax(steps.largest(sizes, kind), 0) for kind in (steps.is_batch, steps.is_extern)
        )
        others = np.where(self.is_timed, others[:-1] + extern, np.fmax(others[:-1], extern))
        return np.asarray(batch + others)

    def total(self, values: Floats) -> Floats:
        """For each job, the sum of the positive values of its launched steps."""
        job = self.steps.job[self.steps.is_launched]
        return np.bincount(job, np.fmax(values, 0), self.steps.jobs + 1)[:-1].astype(float)

    def _concurrent(self, group: NDArray[np.int64], sizes: Floats, groups: int) -> Floats:
        """The peak of each group of launched steps."""
        peak = np.zeros(groups)
        np.fmax.at(peak, group, sizes)
        timed = (sizes > 0) & ~np.isnan(self.start)
        rows = np.flatnonzero(timed & (np.bincount(group[timed], minlength=groups)[group] > 1))
        # A step's end can be recorded a second after the start of the next.
        start, end = self.start[rows], np.nan_to_num(self.end[rows], nan=np.inf)
        moments = np.concatenate([np.maximum(end - 1, start + 0.5), start])
        whole = np.minimum(sizes[rows], 2.0**60).astype(np.int64)  # so that each group sums to 0
        owners = np.tile(group[rows], 2)
        order = np.lexsort((moments, owners))  # stable: at one moment, the ends come first
        np.maximum.at(
            peak, owners[order], np.cumsum(np.concatenate([-whole, whole])[order]).astype(float)
        )
        return peak


def _is_repeat(steps: Steps, start: Floats) -> Mask:
    """Overlapping exports that were merged and sorted list a step twice under one job."""
    repeat = np.zeros(len(start), bool)
    if column := steps.launches.peek("JobID", "JobIDRaw"):
        ids = as_text(column.values)
        if (rows := may_repeat(ids) & (last_bytes(ids) != ord("+"))).any():
            job = steps.job[steps.is_launched]
            keys = {"job": job[rows], "id": distinct(ids.filter(rows))[1], "start": start[rows]}
            repeat[rows] = pd.DataFrame(keys).duplicated(keep="last")
    return repeat
