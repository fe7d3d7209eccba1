"""The settings of the job-log method: one set of constants for every site."""

from kernreg.compute.history.layout import Rules, Settings, Tail, Weights
from kernreg.jobs.methods.history.constants import CONSTANTS
from kernreg.jobs.methods.protocol import Options

# For the estimate, then for the request: the powers by which a neighbour's value follows its limit,
# a higher limit if it used most of its own, and its processors. A limit says much of wall time.
# What is held on a node is the whole job's, so it grows with the processors.
_FOLLOW_TIME, _FOLLOW_HELD = ((1, 1, 0.06), (0.4, 1, 0.1)), ((0.25, 0.25, 1), (0.15, 0.15, 1))
# Memory exceeds n like results once in n + 1 times, by a part of their spread. Fitted to the logs,
# whose programs mostly take the same each time, this tail would fail all that vary a little.
_NEAR_HELD = {"support": -1.0, "scale": -1.5, "scale_spread": 1.0}
_FEATURES = 6.0  # a feature that is twice as large leaves an eighth of the weight


def default_settings(options: Options) -> Settings:
    """The settings for one target."""
    timed, held = options.resource.grows_while_running, options.resource.per_node
    parts = {name: dict(CONSTANTS[name]) for name in Settings._fields}
    for i, name in enumerate(("estimate", "request")):
        powers = _FOLLOW_TIME[i] if timed else _FOLLOW_HELD[i] if held else (0, 0, 0)
        parts[name] |= dict(zip(Weights._fields[-3:], map(float, powers), strict=True))
        parts[name]["features"] = _FEATURES
        if not timed:  # only short run times become known sooner
            parts[name] |= {"length_bonus": 0.0, "near_limit_bonus": 0.0}
    if held:
        for name in ("request", "far"):
            parts[name] |= CONSTANTS[f"memory {name}"]
        parts["near"] = _NEAR_HELD
        # At its low risk, even a small weight on a user's other programs would set the request.
        parts["request"]["name_crowding"] *= 2
        parts["request"]["name"] = parts["estimate"]["name"]
    rules = Rules(
        cap=float(options.cap),
        risk=float(options.risk),
        work_risk=float(options.work_risk) if timed else 1.0,
        risk_factor=1.0,
        reach=0.5 if held else 3.0,
        own_scale=0.0 if timed else 0.7,
        max_scale=5.0 if timed else 3.0,
        **parts["rules"],
    )
    if rules.work_risk == 1:  # a lower level would only delay the next rise
        rules = rules._replace(min_level=-1.0)
    weights = (Weights(**parts["estimate"]), Weights(**parts["request"]))
    return Settings(*weights, Tail(**parts["near"]), Tail(**parts["far"]), rules)
