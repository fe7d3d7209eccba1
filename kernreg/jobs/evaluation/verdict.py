"""What a site should do with the requests for one resource, and how sure a replay is of that."""

from typing import Literal, NamedTuple, Self

import numpy as np

_PERIODS, _STANDARD_ERRORS = 20, 2.1  # Student's 95%: kills come in bursts, so jobs are no sample
_MIN_JOBS = 100
_WORTHWHILE = 0.02  # of what the users reserve
_TOLERANCE = 1.5  # times the risk


class Share(NamedTuple):
    """A ratio of sums, with the half-width of its 95% interval."""

    value: float
    margin: float

    @classmethod
    def of(cls, parts: np.ndarray, wholes: np.ndarray) -> Self:
        """The jobs are in time order, and the interval is that between their periods."""
        periods = np.arange(len(parts)) * _PERIODS // max(len(parts), 1)
        parts, wholes = np.bincount(periods, parts), np.bincount(periods, wholes)
        if not wholes.sum() > 0:
            return cls(0.0, 0.0)
        value = parts.sum() / wholes.sum()
        error = np.sqrt(((parts - value * wholes) ** 2).sum() / (1 - 1 / _PERIODS)) / wholes.sum()
        return cls(float(value), float(_STANDARD_ERRORS * error))


class Verdict(NamedTuple):
    """For one resource.

    Attributes:
        saved: Of the core-hours or memory-time that users reserve, with reruns; None if they
            state no requests.
        killed, work_killed: The jobs that we would kill and their users' requests would not, and
            their share of the core-hours.
        killed_anyway: The share of jobs that exceed their users' own requests.
        retried: A workflow engine runs a killed task again by itself, so only its cost counts.
    """

    jobs: int
    risk: float
    work_risk: float
    saved: Share | None
    killed: Share
    work_killed: Share
    killed_anyway: float
    retried: bool

    @property
    def action(self) -> Literal["apply", "advise", "leave"]:
        """Set the requests; show them to users, who know their next job; or do neither."""
        return self._decided()[0]

    @property
    def reason(self) -> str:
        """Why, as a clause."""
        return self._decided()[1]

    def to_dict(self) -> dict[str, object]:
        fields = {n: v._asdict() if isinstance(v, Share) else v for n, v in self._asdict().items()}
        return {"action": self.action, "reason": self.reason, **fields}

    def _decided(self) -> tuple[Literal["apply", "advise", "leave"], str]:
        kills = [(self.killed, self.risk), (self.work_killed, self.work_risk)]
        over = max(share.value / risk for share, risk in kills)
        at_most = max(sum(share) / risk for share, risk in kills)
        if self.jobs < _MIN_JOBS:
            return "leave", "there are too few jobs to tell"
        worse = ", so worse than the users' own requests" if self.saved and over > 1 else ""
        if self.saved and self.saved.value < -self.saved.margin:
            return "leave", "more reserved, so worse than the users' own requests"
        if self.saved and self.saved.value < max(self.saved.margin, _WORTHWHILE):
            size = "no clear" if self.saved.value < self.saved.margin else "too small a"
            return "leave", f"{size} saving" + (worse and f" and kills above the risk{worse}")
        if self.saved and self.retried:
            return "apply", "a clear saving, with the retries"
        if over > _TOLERANCE:
            return "leave", f"kills far above the risk{worse}"
        if over > 1 or at_most > _TOLERANCE:
            return "advise", "kills above the risk" if over > 1 else "kills may exceed the risk"
        return "apply", "a clear saving within the risk" if self.saved else "kills within the risk"
