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
POINTS = BINS + 16  # of a curve: the bins, then the tail beyond all neighbours

# What is known of jobs at submission comes as a float64 matrix with these rows, in plain units.
# The features follow.
SUBMISSION = ("submit", "user", "group", "name", "queue", "limit", "cpus")
LIMIT_ROW, FEATURE_ROWS = SUBMISSION.index("limit"), len(SUBMISSION)

JOB = np.dtype(
    [
        ("submit", np.float64),
        *((name, np.int32) for name in ("user", "group", "name", "queue", "outcome")),
        *((name, np.float32) for name in ("limit", "cpus", "value")),
        # The values, at its submission, of the user's latest finished job and latest of this shape.
        *((name, np.float32) for name in ("user_lag", "shape_lag")),
        ("previous", np.int32, LISTS),  # the next older job in each of its lists
        ("slot", np.int32, LISTS),  # which list of each kind that is
        ("newest", np.int32, LISTS),  # the head of that list at submission
        ("exceeded", np.int32),  # 1 if it needed more than we asked for it
        # The size of its burst so far; then its user's decayed sums up to this result, of 1, of
        # `exceeded` and of `burst`.
        *((name, np.float32) for name in ("burst", "user_jobs", "user_kills", "user_bursts")),
        ("start", np.float64),
        ("end", np.float64),
    ],
    align=True,
)

# One job's neighbours, a column for each field so that loops over them vectorise.
NEIGHBOURS = np.dtype(
    [
        *((name, np.int32, CAPACITY) for name in ("user", "group", "name", "queue", "outcome")),
        *((name, np.int32, CAPACITY) for name in ("row", "source", "bin")),
        *((name, np.float32, CAPACITY) for name in ("limit", "cpus", "value", "age", "position")),
        *((name, np.float32, CAPACITY) for name in ("user_lag", "shape_lag", "features")),
        *((name, np.float32, CAPACITY) for name in ("distance", "weight", "scaled")),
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

    # For another label.
    user: float = 0.0
    group: float = 0.0
    name: float = 0.0
    queue: float = 0.0
    # For each doubling between the two jobs, up to four, and for any difference.
    limit: float = 0.0
    cpus: float = 0.0
    either_differs: float = 0.0
    over_limit: float = 0.0  # for each doubling by which its value is above the job's limit
    features: float = 0.0  # for the sum of the features' relative differences
    # For each doubling between the results that preceded the two submissions.
    user_lag: float = 0.0
    shape_lag: float = 0.0
    same_shape_lag: float = 0.0  # up to a quarter of a doubling
    # For each doubling of its age, and of its position in its list.
    age: float = 0.0
    position: float = 0.0
    failed_position: float = 0.0
    running_position: float = 0.0
    # For the list that it came from, and for a timeout.
    same_user: float = 0.0
    similar: float = 0.0
    failed: float = 0.0
    running: float = 0.0
    killed: float = 0.0
    # For another name or user, for each doubling of the results that have the job's own.
    name_crowding: float = 0.0
    user_crowding: float = 0.0
    stranger_crowding: float = 0.0  # for another user, likewise of the user's with the name
    name_age: float = 0.0  # for another name, for each doubling of the age of the job's own
    # Short jobs end first, so the latest results lack long ones, unless they are seen running.
    length_bonus: float = 0.0  # taken off for each doubling of the value
    near_limit_bonus: float = 0.0  # likewise, from limit / 16 up to the limit
    # For each doubling of the share of the limit that such a neighbour used.
    failed_length: float = 0.0
    running_length: float = 0.0
    stranger_length: float = 0.0
    # No part of D: a value is scaled by these powers of the ratios of limits and of processors.
    follow_limit: float = 0.0
    follow_cpus: float = 0.0


class Tail(NamedTuple):
    """A logistic model: the log2 odds that a job outgrows its neighbours, for each covariate."""

    base: float = 0.0
    weight: float = 0.0  # log2 of the results' total weight
    support: float = 0.0  # log2 of their effective number
    headroom: float = 0.0  # doublings from their mean to the largest request
    same_shape: float = 0.0  # log2 of 1 + the results with the job's shape
    own: float = 0.0  # log2 of 1 + the user's results
    new_name: float = 0.0  # 1 / (1 + the user's results with the job's name)
    cpus: float = 0.0  # log2 of the job's processors
    steady: float = 0.0  # log2 of 1 + the separate runs like it, as far as they all agree
    # No covariates: the tail halves over 2^scale doublings of the value, times a power of the
    # results' standard deviation.
    scale: float = 0.0
    scale_spread: float = 0.0


COVARIATES = Tail._fields.index("scale")

# A job's predicted distribution, as the request sees it.
CURVE = np.dtype(
    [
        ("value", np.float32, POINTS),  # rising, in plain units
        ("chance", np.float32, POINTS),  # of needing more than each value
        ("beyond", np.float32, POINTS),  # the integral of `chance` from each value on
        ("point", np.float32, POINTS),  # the logarithms of the values
        *((name, np.float32, POINTS) for name in ("near_fall", "far_fall", "cost")),
        ("covariates", np.float32, COVARIATES),
        ("usual", np.float32),  # the results' weighted mean
        ("log_spread", np.float32),
        ("running", np.float32),  # the seconds for which a like job has been running, or 0
        ("unguarded", np.int32),  # 1 for a new shape with no limit to fall back on
        # What a kill costs: in plain units, and for each unit of the value that it wastes.
        *((name, np.float32) for name in ("price", "work_price")),
        ("max_risk", np.float32),
        ("excess", np.float32),  # how far its user's kills are above their share
        ("cheapest", np.int32),  # the point with the least `cost`
    ],
    align=True,
)


class Rules(NamedTuple):
    """The settings that are no weights."""

    cap: float  # 1 if a job cannot use more than its own limit, else 0
    risk: float
    work_risk: float  # 1 counts jobs only
    risk_factor: float  # on both, for a call that asks for another risk
    reach: float  # a job without a limit gets at most this many doublings above all neighbours
    own_scale: float  # how far the price of a kill follows the job's size rather than the site's
    max_scale: float  # the site's size counts as at most this many doublings of the job's
    max_risk: float  # no job's chance of a kill is above this many times `risk`
    min_level: float  # under a cap, a kill costs at least 2 to this power of typical jobs
    # A user's kills cost more: by so many doublings for each share of kills beyond their own, and
    # by this many times the part of their jobs that one burst makes up.
    user_debt: float
    user_burst: float


class Settings(NamedTuple):
    """All that a forecast depends on besides the history and the calibration."""

    estimate: Weights
    request: Weights
    near: Tail
    far: Tail
    rules: Rules

    def plain(self) -> tuple[tuple[float, ...], ...]:
        """As plain tuples, as Numba takes longer to type named ones than to forecast."""
        return tuple(part[:] for part in self)
