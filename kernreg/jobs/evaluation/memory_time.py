"""Used over allocated memory-time, with retries: the measure by which workflow sizers compete."""

import numpy as np
import pandas as pd

from kernreg.compute.requests.codes import MEASURED
from kernreg.jobs.requests.retries import for_attempt
from kernreg.jobs.store.records import Records

RULE_MARGIN = 1.2


class MemoryTime:
    """Scores every completed job that has a peak, from the first on.

    A request below the peak fails, holds its memory for the job's whole run time, and is doubled.
    The rule asks for 1.2 × the largest finished job of that name, or else for the preset.
    """

    def __init__(
        self, records: Records, by_submit: np.ndarray, target: str, known: np.ndarray
    ) -> None:
        """`records` are sorted by end and `known` at those times, and requests go `by_submit`."""
        peaks, outcomes = records.evidence(target)
        done = (outcomes == MEASURED) & (records["runtime"] >= 0)
        self._scored = np.flatnonzero(done[by_submit])
        rows, names = by_submit[self._scored], records["name"]
        self._peaks, self._seconds = peaks[rows], records["runtime"][rows]
        self._presets = records.limits(target)[rows]
        largest = pd.Series(peaks[done]).groupby(names[done]).cummax()
        ended = pd.DataFrame({"at": known[done], "name": names[done], "peak": largest})
        asked = pd.DataFrame({"at": records["submit"][rows], "name": names[rows]})
        so_far = pd.merge_asof(asked, ended, on="at", by="name")["peak"].to_numpy()
        self._rule = np.where(so_far > 0, RULE_MARGIN * so_far, self._presets)

    def scores(self, requests: np.ndarray) -> dict[str, float]:
        """`quality` and `failed` of the requests, and with `_rule` and `_presets` of those.

        `quality_to_preset` is ours where a retry also gets at least the preset, as under a policy.
        A job that has no request of ours is left out, and one that has no other gets ours.
        """
        ours = requests[self._scored]
        if not (answered := ours > 0).any():
            return {}
        peaks, seconds, presets = (a[answered] for a in (self._peaks, self._seconds, self._presets))
        rivals = {"": ours, "_rule": self._rule}
        if 2 * (presets > 0).sum() > len(presets):
            rivals["_presets"] = self._presets
        scores = {}
        for suffix, asked in rivals.items():
            first = np.where(asked > 0, asked, ours)[answered]
            scores[f"quality{suffix}"] = quality(first, peaks, seconds)
            scores[f"failed{suffix}"] = float((first < peaks).mean())
        return scores | {"quality_to_preset": quality(ours[answered], peaks, seconds, presets)}


def quality(
    first: np.ndarray, peaks: np.ndarray, seconds: np.ndarray, presets: np.ndarray | float = np.nan
) -> float:
    """Used over allocated byte-seconds, where failed requests are doubled, and reach `presets`."""
    second = for_attempt(first, 2, presets, 2.0)
    doublings = np.ceil(np.log2(np.maximum(peaks / second, 1)))
    allocated = (first + (first < peaks) * second * (2 ** (doublings + 1) - 1)) @ seconds
    return float(peaks @ seconds / allocated) if allocated > 0 else np.nan
