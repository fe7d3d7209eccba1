"""Where the job-log method starts, before any search: one set of constants for every site."""

import math

import numpy as np

from kernreg.compute.history.layout import Rules, Settings, Tail, Weights
from kernreg.compute.history.prices import STATE_SIZE, WORK_LEVEL
from kernreg.compute.requests.calibration import LEVEL
from kernreg.jobs.methods.history.constants import CONSTANTS
from kernreg.jobs.methods.protocol import Options

# The powers by which a neighbour's value follows its limit and its processors: for the estimate,
# then for the request. Without a cap, a limit says less about the value.
_FOLLOW_LIMIT = {True: (0.9, 0.4), False: (0.25, 0.15)}
# Memory is the whole job's, so it grows with the processors.
_FOLLOW_CPUS = {"runtime": (0.06, 0.1), "memory": (1.0, 1.0), "time_per_event": (0.0, 0.0)}


def default_settings(options: Options) -> Settings:
    """The settings for one target."""
    target, cap = options.target, options.cap
    parts = {name: dict(CONSTANTS[name]) for name in Settings._fields}
    for i, name in enumerate(("estimate", "request")):
        parts[name] |= {"follow_limit": _FOLLOW_LIMIT[cap][i]}
        parts[name] |= {"follow_cpus": _FOLLOW_CPUS[target][i]}
        if target != "runtime":  # only short run times become known sooner
            parts[name] |= {"length_bonus": 0.0, "near_limit_bonus": 0.0}
    if target == "memory":
        for name in parts:
            parts[name] |= CONSTANTS.get(f"memory {name}", {})
        # At its low risk, even a small weight on a user's other programs would set the request.
        parts["request"]["name_crowding"] *= 2
    rules = Rules(
        cap=float(cap),
        risk=float(options.risk),
        work_risk=float(options.work_risk) if target == "runtime" else 1.0,
        reach=0.5 if target == "memory" else 3.0,
        own_scale=0.0 if target == "runtime" else 0.7,
        # Under a cap, the limit already bounds a small job's request.
        max_scale=30.0 if cap else 5.0 if target == "runtime" else 3.0,
        **parts["rules"],
    )
    if rules.work_risk == 1:  # a lower level would only delay the next rise
        rules = rules._replace(min_level=-1.0)
    weights = (Weights(**parts["estimate"]), Weights(**parts["request"]))
    return Settings(*weights, Tail(**parts["near"]), Tail(**parts["far"]), rules)


def first_calibration(rules: Rules) -> np.ndarray:
    """A kill is at first priced at 0.4 / risk typical jobs, and 0.2 / work_risk times its work."""
    calibration = np.zeros(STATE_SIZE)
    calibration[LEVEL] = math.log2(0.4 / rules.risk)
    calibration[WORK_LEVEL] = math.log2(0.2 / rules.work_risk)
    return calibration


def at_risk(risk: float, rules: Rules, calibration: np.ndarray) -> tuple[Rules, np.ndarray]:
    """The rules and prices for another risk. A `work_risk` below 1 changes in proportion."""
    shifted = calibration.copy()
    shifted[[LEVEL, WORK_LEVEL]] += math.log2(rules.risk / risk)
    # The users' kills so far are still measured against the model's own risk.
    return rules._replace(max_risk=rules.max_risk * risk / rules.risk), shifted
