"""Where the job-log method starts, before any search: one set of values for every site."""

import numpy as np

from kernreg.compute.history.layout import Settings, Weights

# fmt: off
_WEIGHTS = {
    #                   estimate  request
    "user":             (3.5,    0.6),
    "group":            (1.8,    0.2),
    "name":             (0.3,    0.9),
    "queue":            (2.4,    1.1),
    "limit":            (0.9,    0.35),
    "other_limit":      (1.0,    1.7),
    "cpus":             (0.7,    0.25),
    # The request must not depend on the next three, which a run of crashes changes.
    "pause":            (0.05,   0.0),
    "user_lag":         (0.2,    0.0),
    "hour":             (0.04,   0.0),
    "shape_lag":        (0.07,   0.17),
    "age":              (0.4,    0.15),
    "position":         (0.27,   0.45),
    "same_user":        (0.15,   1.25),
    "thinned":          (-0.7,   0.4),
    "similar":          (0.45,   1.7),
    "failed":           (0.25,   1.1),
    "running":          (-0.3,   1.1),
    "running_position": (0.45,   0.25),
    "crowding":         (0.13,   0.22),
    "name_crowding":    (1.5,    1.5),
    "user_crowding":    (0.5,    1.0),
    "length_bonus":     (0.09,   0.0),
    "follow_limit":     (0.9,    0.2),
    "follow_cpus":      (0.06,   0.14),
}
_RULES = {
    #                   run time, the other targets
    "absolute_error":   (100.0,  100.0),
    "tail_share":       (0.012,  0.005),
    "tail_weight":      (0.09,   0.18),
    "tail_scale":       (0.2,    0.04),
    "tail_spread":      (0.07,   0.12),
    "own_limit":        (0.025,  0.01),
    "unfamiliar":       (0.5,    0.2),
    "staleness":        (0.04,   0.04),
    "own_scale":        (0.0,    0.7),
    "max_scale":        (5.0,    3.0),
    "rerun":            (1.2,    0.0),
    "max_risk":         (6.0,    2.0),  # times the overall risk
}
# fmt: on
# Without a cap, a limit says less about the value, and equal limits must do the cap's work.
_UNCAPPED = {"follow_limit": (0.25, 0.15), "limit": (1.0, 0.5)}
_NO_BONUS = {"length_bonus": (0.0, 0.0)}  # only short run times become known sooner
_BY_TARGET = {
    "runtime": {},
    "memory": {
        "follow_cpus": (1.0, 1.0),  # it is the whole job's, so it grows with the processors
        "cpus": (1.5, 1.5),
        # Its lower risk needs more neighbours.
        "queue": (0.5, 0.2),
        "limit": (1.0, 0.1),
        "other_limit": (1.0, 0.3),
        "shape_lag": (0.1, 0.05),
        "position": (0.3, 0.2),
        **_NO_BONUS,
    },
    "time_per_event": {"follow_cpus": (0.0, 0.0)} | _NO_BONUS,
}


def default_weights(target: str, cap: bool) -> np.ndarray:
    """Shape (2, len(Weights._fields)): the estimate's weights, then the request's."""
    pairs = _WEIGHTS | ({} if cap else _UNCAPPED) | _BY_TARGET[target]
    return np.array([pairs[name] for name in Weights._fields]).T.copy()


def first_level(risk: float) -> float:
    """A kill is at first priced at 0.4 / risk typical jobs."""
    return float(np.log2(0.4 / risk))


def make_settings(target: str, weights: np.ndarray, risk: float, cap: bool) -> Settings:
    """The kernels' settings, from `weights` as `default_weights` lays them out."""
    estimate, request = (Weights(*row) for row in weights.astype(float).tolist())
    rules = {name: pair[target != "runtime"] for name, pair in _RULES.items()}
    rules["max_risk"] = min(rules["max_risk"] * risk, 0.5)
    if cap:
        # The price of a rerun already makes an uncertain job keep its limit, which also bounds a
        # small job's request.
        rules |= {"unfamiliar": 0.0, "max_scale": 30.0}
    return Settings(estimate, request, float(cap), float(risk), **rules)
