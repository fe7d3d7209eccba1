"""Where the job-log method starts, before any search: one set of values for every site."""

import numpy as np

from kernreg.compute.history_layout import Settings, Weights

# fmt: off
_WEIGHTS = {
    #                   estimate  request
    "user":             (4.0,    0.7),
    "group":            (1.6,    0.8),
    "name":             (0.2,    0.5),
    "queue":            (2.0,    0.4),
    "limit":            (1.0,    0.05),
    "other_limit":      (1.3,    1.0),
    "cpus":             (0.7,    0.4),
    # The request must not depend on the next three, which a run of crashes changes.
    "pause":            (0.06,   0.0),
    "user_lag":         (0.14,   0.0),
    "hour":             (0.05,   0.0),
    "shape_lag":        (0.09,   0.17),
    "age":              (0.4,    0.2),
    "position":         (0.28,   0.3),
    "same_user":        (0.1,    1.3),
    "spread":           (-0.8,   0.2),
    "similar":          (0.5,    1.4),
    "failed":           (0.1,    1.2),
    "running":          (0.5,    1.5),
    "running_position": (0.2,    0.0),
    "crowding":         (0.17,   0.25),
    "name_crowding":    (1.5,    1.5),
    "length_bonus":     (0.09,   0.0),
    "follow_limit":     (0.9,    0.1),
    "follow_cpus":      (0.02,   0.08),
}
_RULES = {
    #                   run time, the other targets
    "absolute_error":   (32.0,   32.0),
    "tail_share":       (0.025,  0.005),
    "tail_weight":      (0.075,  0.15),
    "tail_scale":       (0.35,   0.1),
    "tail_spread":      (0.03,   0.1),
    "own_limit":        (0.025,  0.01),
    "unfamiliar":       (0.5,    0.2),
    "staleness":        (0.08,   0.08),
    "own_scale":        (0.0,    0.7),
    "rerun":            (1.1,    0.0),
    "most_risk":        (6.0,    2.0),  # times the overall risk
}
# fmt: on
_CHANGES = {
    "runtime": {},
    # Memory is the whole job's, so it grows with the processors; it has no bias to short jobs.
    "memory": {"follow_cpus": 1.0, "cpus": 1.5, "shape_lag": 0.05, "length_bonus": 0.0},
    "time_per_event": {"follow_cpus": 0.0, "length_bonus": 0.0},
}
_UNCAPPED_FOLLOW_LIMIT = 0.2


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
    rules = {name: pair[target != "runtime"] for name, pair in _RULES.items()}
    rules["most_risk"] = min(rules["most_risk"] * risk, 0.5)
    if cap:  # the price of a rerun already makes an uncertain job keep its limit
        rules["unfamiliar"] = 0.0
    return Settings(estimate, request, float(cap), float(risk), **rules)
