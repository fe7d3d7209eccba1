"""KernelRegressor's parameters, checked for a fit or made plain for a file."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.validation import check_choice, check_whole
from kernreg.compute.kernel.criteria import Task
from kernreg.compute.threads import usable_cores
from kernreg.estimators.encoding import Encoding
from kernreg.estimators.kernel.settings import read_bandwidth, read_task, read_weights


class Plan(NamedTuple):
    task: Task
    bandwidth: float | None
    weights: np.ndarray | None
    leave_out: str
    trend: bool | str
    log_target: bool | str
    log_features: Any
    calibrate: bool
    seed: int
    n_jobs: int


def read_plan(given: dict[str, Any], encoding: Encoding) -> Plan:
    bandwidth = None if given["bandwidth"] is None else read_bandwidth(given["bandwidth"])
    weights = None if given["weights"] is None else read_weights(given["weights"], encoding)
    plain = bandwidth is not None and weights is not None
    check_choice(given["leave_out"], "leave_out", ("auto", "row", "duplicates"))

    def switch(name: str) -> Any:
        value = given[name]
        if isinstance(value, bool | np.bool_):
            return bool(value)
        if isinstance(value, str) and value == "auto":
            return False if plain else value
        if name == "log_features" and isinstance(value, Iterable) and not isinstance(value, str):
            return list(value)
        raise InputError(f"{name} must be 'auto', True or False, not {value!r}")

    return Plan(
        read_task(given["kernel"], given["criterion"], given["tol"]),
        bandwidth,
        weights,
        "row" if plain and given["leave_out"] == "auto" else given["leave_out"],
        switch("trend"),
        switch("log_target"),
        switch("log_features"),
        bool(switch("calibrate")),
        read_seed(given["random_state"]),
        usable_cores(given["n_jobs"]),
    )


def read_seed(random_state: Any) -> int:
    """None draws from the system, never from NumPy's global generator."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    return check_whole(random_state, "the seed", 0)


def storable_parameters(given: dict[str, Any], encoding: Encoding) -> dict[str, Any]:
    stored = dict(given)
    if given["weights"] is not None:
        stored["weights"] = read_weights(given["weights"], encoding).tolist()
    for name in ("nominal", "log_features"):
        if isinstance(given[name], Iterable) and not isinstance(given[name], str):
            stored[name] = list(given[name])
    if not isinstance(given["random_state"], Integral):
        stored["random_state"] = None
    stored["n_jobs"] = None  # a matter of the machine, not of the model
    return stored
