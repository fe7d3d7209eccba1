"""The lasting shifts that a model's methods have noticed."""

from datetime import UTC, datetime
from typing import Any

from kernreg.jobs.fitted import FittedState


def recent_shifts(known: FittedState) -> list[dict[str, Any]]:
    """Of all targets, in the order in which they were noticed. A log without times gives None."""

    def moment(seconds: float) -> str | None:
        if not known.store.timed:
            return None
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")

    # `history` and `workflow` follow a change by weighing recent jobs more, and name none.
    found = [(t, shift) for t, m in known.models.items() for shift in getattr(m, "shifts", ())]
    return [
        {
            "target": target,
            "group": shift.group,
            "labels": dict(shift.labels),
            "began": moment(shift.began),
            "noticed": moment(shift.noticed),
            "change": shift.change,
        }
        for target, shift in sorted(found, key=lambda pair: pair[1].noticed)
    ]
