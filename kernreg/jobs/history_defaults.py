"""Where the job-log method starts, before any search: one set of values for every site."""

import numpy as np

from kernreg.compute.history_layout import Settings, Weights

# fmt: off
_WEIGHTS = {
    #                 estimate  request
    "user":          (4.0,      0.5),
    "group":         (0.8,      0.1),
    "name":          (0.5,      0.7),
    "queue":         (0.7,      0.2),
    "limit":         (0.9,      0.05),
    "other_limit":   (1.3,      0.3),
    "cpus":          (0.6,      0.45),
    # The request must not depend on these three, which a run of crashes changes.
    "pause":         (0.1,      0.0),
    "user_lag":      (0.15,     0.0),
    "hour":          (0.05,     0.0),
    "shape_lag":     (0.25,     0.2),
    "age":           (0.45,     0.2),
    "position":      (0.15,     0.65),
    "same_user":     (0.9,      1.3),
    "spread":        (-0.5,     0.0),
    "similar":       (-0.4,     1.7),
    "failed":        (0.2,      1.1),
    "running":       (2.0,      1.0),
    "crowding":      (0.1,      0.1),
    "name_crowding": (0.7,      1.0),
    "length_bonus":  (0.12,     0.0),
    "follow_limit":  (0.8,      0.2),
    "follow_cpus":   (0.05,     0.2),
}
# fmt: on
_CHANGES = {
    "runtime": {},
    # Memory is the whole job's, so it grows with the processors; it has no bias to short jobs.
    "memory": {"follow_cpus": 1.0, "cpus": 1.5, "length_bonus": 0.0},
    "time_per_event": {"follow_cpus": 0.0, "length_bonus": 0.0},
}
_UNCAPPED_FOLLOW_LIMIT = 0.2
_RISK_OF_ONE_JOB = 5  # times the overall risk


def default_weights(target: str, cap: bool) -> np.ndarray:
    """Two rows in the order of `Weights`: the estimate's, and the request's."""
    changes = _CHANGES[target] | ({} if cap else {"follow_limit": _UNCAPPED_FOLLOW_LIMIT})
    pairs = _WEIGHTS | {name: (value, value) for name, value in changes.items()}
    return np.array([pairs[name] for name in Weights._fields]).T.copy()


def first_level(risk: float) -> float:
    """A kill is at first priced at 0.4 / risk typical jobs."""
    return float(np.log2(0.4 / risk))


def make_settings(target: str, weights: np.ndarray, risk: float, cap: bool) -> Settings:
    estimate, request = (Weights(*row) for row in weights.astype(float).tolist())
    return Settings(
        estimate,
        request,
        cap=float(cap),
        risk=float(risk),
        absolute_error=16.0,
        tail_share=0.012,
        tail_weight=0.06,
        tail_power=4.0,
        own_limit=0.012,
        staleness=0.06,
        own_scale=0.0 if target == "runtime" else 0.7,
        rerun=0.85,
        most_risk=min(_RISK_OF_ONE_JOB * risk, 0.5),
    )
