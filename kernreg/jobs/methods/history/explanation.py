"""Why `history` asks for what it does, as plain data."""

from typing import Any

import numpy as np

from kernreg.compute.history.layout import FAILURES, POINTS, STARTED, UNKNOWN
from kernreg.compute.requests.codes import KILLED
from kernreg.compute.requests.floors import AFTER_KILL, STILL_RUNNING

_SHOWN = 10
# By the list that a neighbour came from.
_RELATIONS = ("same shape", *["same user"] * 3, "similar", "similar", "anyone", *["same user"] * 2)


def explanation(
    neighbours: np.ndarray, curves: np.ndarray, answer: tuple[float, int]
) -> dict[str, Any]:
    """From what `trace_new` returns. Amounts are in seconds or bytes, and None where unknown."""
    near, curve, (asked, floor) = neighbours[0], curves[0], answer
    if near["results"] == 0:
        return {"neighbours": []}
    shares = near["weight"][: near["count"]] / near["weight"][: near["count"]].sum()
    shown = [
        {
            "relation": _RELATIONS[near["source"][k]],
            "outcome": _outcome(near["source"][k], near["outcome"][k]),
            "submit": round(float(near["origin"] - near["age"][k])),
            **{name: _amount(near[name][k]) for name in ("value", "limit", "cpus", "scaled")},
            "weight": float(shares[k]),
        }
        for k in np.argsort(-shares, kind="stable")[:_SHOWN]
    ]
    rules, cheapest = [], curve["cheapest"]
    if floor == STILL_RUNNING:
        rules.append("a job like it has been running for longer, so it gets 1.5 times that")
    elif floor == AFTER_KILL:
        rules.append("the latest job like it exceeded its request, so it gets 1.5 times that")
    elif curve["point"][cheapest] == curve["point"][POINTS - 1]:
        rules.append("a smaller request would risk more than it saves")
    if curve["excess"] > 0:
        rules.append("its user has borne more kills than their share, so it risks less")
    point = np.float32(np.log2(asked))
    below_top = point < curve["point"][POINTS - 1]
    chance = float(np.interp(point, curve["point"], curve["chance"])) if below_top else None
    return {"neighbours": shown, "chance_of_kill": chance, "rules": rules}


def _outcome(source: int, outcome: int) -> str:
    if source in (FAILURES, STARTED):
        return "running" if source == STARTED else "failed"
    return "killed" if outcome == KILLED else "completed"


def _amount(logarithm: float) -> float | None:
    return None if logarithm == UNKNOWN else float(f"{2.0 ** min(float(logarithm), 1023):.5g}")
