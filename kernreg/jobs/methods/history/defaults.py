"""Where the job-log method starts, before any search: one set of constants for every site."""

from kernreg.compute.history.layout import Rules, Settings, Tail, Weights
from kernreg.jobs.methods.history.constants import CONSTANTS
from kernreg.jobs.methods.protocol import Options

# The powers by which a neighbour's value follows its limit and its processors: for the estimate,
# then for the request. Without a cap, a limit says less about the value.
_FOLLOW_LIMIT = {True: (0.9, 0.4), False: (0.25, 0.15)}
_FOLLOW_CPUS = (0.06, 0.1)  # of wall time
_FEATURES = 6.0  # a feature that is twice as large leaves an eighth of the weight


def default_settings(options: Options) -> Settings:
    """The settings for one target."""
    cap, timed, held = options.cap, options.resource.grows_while_running, options.resource.per_node
    parts = {name: dict(CONSTANTS[name]) for name in Settings._fields}
    for i, name in enumerate(("estimate", "request")):
        parts[name] |= {"follow_limit": _FOLLOW_LIMIT[cap][i], "features": _FEATURES}
        # What is held is the whole job's, so it grows with the processors.
        parts[name] |= {"follow_cpus": _FOLLOW_CPUS[i] if timed else float(held)}
        if not timed:  # only short run times become known sooner
            parts[name] |= {"length_bonus": 0.0, "near_limit_bonus": 0.0}
    if held:
        for name in parts:
            parts[name] |= CONSTANTS.get(f"memory {name}", {})
        # At its low risk, even a small weight on a user's other programs would set the request.
        parts["request"]["name_crowding"] *= 2
    rules = Rules(
        cap=float(cap),
        risk=float(options.risk),
        work_risk=float(options.work_risk) if timed else 1.0,
        risk_factor=1.0,
        reach=0.5 if held else 3.0,
        own_scale=0.0 if timed else 0.7,
        # Under a cap, the limit already bounds a small job's request.
        max_scale=30.0 if cap else 5.0 if timed else 3.0,
        **parts["rules"],
    )
    if rules.work_risk == 1:  # a lower level would only delay the next rise
        rules = rules._replace(min_level=-1.0)
    weights = (Weights(**parts["estimate"]), Weights(**parts["request"]))
    return Settings(*weights, Tail(**parts["near"]), Tail(**parts["far"]), rules)
