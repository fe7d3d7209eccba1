"""The records and settings that the job-history kernels share.

Run times, memory, limits and processor counts are base-2 logarithms throughout.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

Record: TypeAlias = Any  # one element of a structured array

NO_LABEL = 0
UNKNOWN = np.float32(-1000)  # an unknown logarithm; unlike NaN, it equals itself
NO_JOB = -1
NOT_LISTED = -2

# What a job tells about the target.
SILENT = 0  # nothing: not ended, never started or not measured
MEASURED = 1
KILLED = 2  # stopped at its limit, so the value is a lower bound
FAILED = 3  # stopped for another reason; it may inform an estimate but never lower a request

# The lists of earlier jobs, newest first, from which a job's neighbours are taken.
SAME_SHAPE = 0  # the user's results with this name, limit and processor count
SAME_USER = 1
SPREAD = 2  # the user's results, thinned so that one burst cannot hide all that came before it
SIMILAR = 3  # anyone's results with this name or, without names, this limit and processor count
ANYONE = 4
FAILURES = 5  # the user's; kept apart so that crashes never push results out of reach
STARTED = 6  # the user's, by start time, to find those that are still running
LISTS = 7
DEPTH = (32, 24, 40, 12, 4, 12, 24)
CAPACITY = 176  # the sum of DEPTH, with room to run whole vectors past the last neighbour
BINS = 32

# What is known of jobs at submission comes as a float64 matrix with these rows, in plain units.
SUBMISSION = ("submit", "user", "group", "name", "queue", "limit", "other_limit", "cpus")
LIMIT_ROW = SUBMISSION.index("limit")

JOB = np.dtype(
    [
        *((name, np.float64) for name in ("submit", "start", "end")),
        *((name, np.int32) for name in ("user", "group", "name", "queue", "outcome")),
        *((name, np.float32) for name in ("limit", "other_limit", "cpus", "value")),
        # How things stood at submission: time since the user's previous submission, the value of
        # their latest finished job and of the latest of this shape, and the hour of the day.
        *((name, np.float32) for name in ("pause", "user_lag", "shape_lag", "hour")),
        ("slot", np.int32, LISTS),  # which list of each kind the job belongs to
        ("previous", np.int32, LISTS),  # the next older job in that list
        ("newest", np.int32, LISTS),  # the head of that list at submission
    ],
    align=True,
)

# One job's neighbours, a column for each field so that loops over them vectorise.
NEIGHBOURS = np.dtype(
    [
        *((name, np.int32, CAPACITY) for name in ("user", "group", "name", "queue", "outcome")),
        *((name, np.int32, CAPACITY) for name in ("source", "bin")),
        *(
            (name, np.float32, CAPACITY)
            for name in (
                *("limit", "other_limit", "cpus", "value", "pause", "user_lag", "shape_lag"),
                *("hour", "age", "position", "weight", "scaled"),
            )
        ),
        ("mass", np.float32, 2 * (BINS + 1)),  # by bin: exact values, then lower bounds
        ("column", np.float32, BINS + 1),
        ("edge", np.float32, BINS + 1),
        ("origin", np.float64),  # the submit time from which `age` is counted
        # Results come first, starting with those of the same shape; failed and running jobs follow.
        *((name, np.int32) for name in ("same_shape", "own", "results", "finished", "count")),
        # The newest and the oldest job read from the user's three lists of results.
        *((name, np.int32, SPREAD + 1) for name in ("newest", "oldest")),
    ],
    align=True,
)

# Forecasts leave as a float64 matrix with these columns, in plain units. NaN is "no answer".
ESTIMATE, REQUEST, SUPPORT, BASIS, PRICE = range(5)
FORECAST_COLUMNS = 5
NO_BASIS, SIMILAR_BASIS, OWN_BASIS = 0, 1, 2


class Weights(NamedTuple):
    """A neighbour weighs 2^-D, and D is the sum of these, each times its difference."""

    user: float
    group: float
    name: float
    queue: float
    limit: float  # for each doubling, and half as much again for any difference
    other_limit: float  # the memory limit for run times, the time limit for memory
    cpus: float  # likewise
    pause: float
    user_lag: float
    shape_lag: float
    hour: float
    age: float  # the exponent of a power law
    position: float  # likewise, of the position in its list
    # The handicap of each list but SAME_SHAPE.
    same_user: float
    spread: float
    similar: float
    failed: float
    running: float
    # The more results of the same shape, the less other shapes count, and other names least.
    crowding: float
    name_crowding: float
    # Short jobs end first, so they are over-represented among the latest results.
    length_bonus: float
    # A neighbour's value is scaled by these powers of the ratios of limits and of processors.
    follow_limit: float
    follow_cpus: float


class Settings(NamedTuple):
    """All that a forecast depends on besides the history and the calibration."""

    estimate: Weights
    request: Weights
    cap: float  # 1 if the job's own limit is the most that it can use, else 0
    risk: float
    absolute_error: float  # the weight of absolute against relative error in the estimate
    tail_share: float  # the chance of a value beyond all neighbours...
    tail_weight: float  # ...which grows as they weigh less than this
    tail_power: float  # and is Pareto with this exponent
    own_limit: float  # the weight of the job's own limit, as if it were a neighbour
    staleness: float  # the last two weights grow with this power of the time without results
    own_scale: float  # how far the price of a kill follows the job's size rather than the site's
    rerun: float  # under a cap, a kill also costs this many times the job's own limit
    most_risk: float  # no job's chance of a kill is above this
