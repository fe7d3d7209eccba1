"""The records and settings that the job-history kernels share.

Run times, memory, limits and processor counts are base-2 logarithms throughout.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

Record: TypeAlias = Any  # one element of a structured array
Integer: TypeAlias = int | np.integer

UNKNOWN = np.float32(-1000)  # an unknown logarithm; unlike NaN, it equals itself
NO_JOB = -1
NOT_LISTED = -2

# The lists of earlier jobs, newest first, from which a job's neighbours are taken.
# They are NumPy integers, as Numba compiles a callee anew for each plain one.
SAME_SHAPE = np.int64(0)  # the user's results with this name, limit and processor count
SAME_USER = np.int64(1)
THINNED = np.int64(2)  # the user's, so few that a burst cannot hide what came before it
SIMILAR = np.int64(3)  # anyone's with this name or, without names, this limit and size
ANYONE = np.int64(4)
FAILURES = np.int64(5)  # the user's; kept apart so that crashes never push results out of reach
STARTED = np.int64(6)  # the user's, by start time, to find those that are still running
LISTS = 7
DEPTH = (32, 24, 40, 10, 2, 16, 20)
CAPACITY = sum(DEPTH)  # a multiple of the 16 neighbours that loops take at a time
BINS = 32  # a power of two

# What is known of jobs at submission comes as a float64 matrix with these rows, in plain units.
SUBMISSION = ("submit", "user", "group", "name", "queue", "limit", "other_limit", "cpus")
LIMIT_ROW = SUBMISSION.index("limit")

JOB = np.dtype(
    [
        ("submit", np.float64),
        *((name, np.int32) for name in ("user", "group", "name", "queue", "outcome")),
        *((name, np.float32) for name in ("limit", "other_limit", "cpus", "value")),
        # How things stood at submission: time since the user's previous submission, the value of
        # their latest finished job and of the latest of this shape, and the hour of the day.
        *((name, np.float32) for name in ("pause", "user_lag", "shape_lag", "hour")),
        ("previous", np.int32, LISTS),  # the next older job in each of its lists
        ("slot", np.int32, LISTS),  # which list of each kind that is
        ("newest", np.int32, LISTS),  # the head of that list at submission
        ("exceeded", np.int32),  # 1 if it used more than we would have asked for it
        ("start", np.float64),
        ("end", np.float64),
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
        *((name, np.float32, BINS) for name in ("column", "edge", "cost")),
        ("name_age", np.float32),  # that of the user's latest result with the query's name
        ("origin", np.float64),  # the submit time from which `age` is counted
        # Results come first, starting with those of the same shape; failed and running jobs follow.
        *((name, np.int32) for name in ("same_shape", "own", "results", "finished", "count")),
        *((name, np.int32) for name in ("same_name", "own_same_name")),  # among the results
        # The newest and the oldest job read from each list.
        *((name, np.int32, LISTS) for name in ("newest", "oldest")),
    ],
    align=True,
)


class Weights(NamedTuple):
    """A neighbour weighs 2^-D, and D is the sum of these, each times its difference."""

    user: float
    group: float
    name: float
    queue: float
    limit: float  # for each doubling, and once more for any difference
    other_limit: float  # the memory limit for run times, the time limit for memory
    cpus: float  # likewise
    pause: float
    user_lag: float
    shape_lag: float  # likewise, with more weight on a near match
    hour: float
    age: float  # the exponent of a power law
    position: float  # likewise, of the position in its list
    # Added to D for each list but SAME_SHAPE.
    same_user: float
    thinned: float
    similar: float
    failed: float
    running: float
    running_position: float  # added to `position` for running jobs
    # The more results of the same shape, the less other shapes count; likewise names and users.
    crowding: float
    name_crowding: float
    user_crowding: float
    # Short jobs end first, so they are over-represented among the latest results.
    length_bonus: float  # for each doubling of the value; running jobs take over from it
    # A neighbour's value is scaled by these powers of the ratios of limits and of processors.
    follow_limit: float
    follow_cpus: float


class Settings(NamedTuple):
    """All that a forecast depends on besides the history and the calibration."""

    estimate: Weights
    request: Weights
    cap: float  # 1 if a job cannot use more than its own limit, else 0
    risk: float
    absolute_error: float  # the weight of absolute against relative error in the estimate
    tail_share: float  # the chance of a value beyond all neighbours...
    tail_weight: float  # ...which grows as they weigh less than this
    tail_scale: float  # it halves over this many doublings of the value...
    tail_spread: float  # ...plus this many standard deviations of the neighbours
    own_limit: float  # the weight of the job's own limit, as if it were a neighbour
    unfamiliar: float  # its least share, divided by 1 + the number of results with its name
    staleness: float  # the last two weights grow with this power of the time without results
    own_scale: float  # how far the price of a kill follows the job's size rather than the site's
    max_scale: float  # the site's size counts as at most this many doublings of the job's
    rerun: float  # under a cap, a kill also costs this many times the job's own limit
    max_risk: float  # no job's chance of a kill is above this
