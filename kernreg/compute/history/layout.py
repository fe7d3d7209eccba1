"""The records and settings that the job-history kernels share.

Run times, memory, limits and processor counts are base-2 logarithms throughout.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

Record: TypeAlias = Any  # one element of a structured array
Integer: TypeAlias = int | np.integer

UNKNOWN = np.float32(-1000)  # an unknown logarithm; unlike NaN, it equals itself
NO_JOB = -1
GENERIC = -1  # the script of a name such as `wrap`

# The lists of earlier jobs, newest first, from which a job's neighbours are taken.
# They are NumPy integers, as Numba compiles a callee anew for each plain one.
SAME_SHAPE = np.int64(0)  # the user's results with this name, limit and processor count
SAME_SCRIPT = np.int64(1)  # likewise, under any name of this script
SAME_USER = np.int64(2)
USER_SAMPLE = np.int64(3)
SIMILAR = np.int64(4)  # anyone's of this script or, without names, this limit and size
SAME_LIMIT = np.int64(5)  # anyone's with about this limit
ANYONE = np.int64(6)
FAILURES = np.int64(7)  # the user's; kept apart so that crashes never push results out of reach
STARTED = np.int64(8)  # the user's, by start time, to find those that are still running
LISTS = 9
DEPTH = (32, 32, 12, 56, 10, 40, 2, 48, 24)
# A list that takes only some jobs of each burst reaches far back, and an array job hides nothing.
EVERY_JOB, SAMPLED, FIRST_OF_BURST = range(3)
TIER = (
    *(EVERY_JOB, SAMPLED, EVERY_JOB, SAMPLED),
    *(SAMPLED, FIRST_OF_BURST, EVERY_JOB, SAMPLED, SAMPLED),
)
CAPACITY = sum(DEPTH)  # a multiple of the 16 neighbours that loops take at a time
BINS = 32  # a power of two
POINTS = BINS + 16  # of a curve: the bins, then the tail beyond all neighbours

# What is known of jobs at submission comes as a float64 matrix with these rows, in plain units.
# The features follow. `other_limits` is the product of the limits of the other resources.
SUBMISSION = ("submit", "user", "group", "name", "script", "queue", "limit", "other_limits", "cpus")
LIMIT_ROW, FEATURE_ROWS = SUBMISSION.index("limit"), len(SUBMISSION)

JOB = np.dtype(
    [
        ("submit", np.float64),
        *((name, np.int32) for name in ("user", "group", "name", "script", "queue", "outcome")),
        *((name, np.float32) for name in ("limit", "other_limits", "cpus", "value")),
        # The values, at its submission, of the user's latest finished job and latest of this shape.
        *((name, np.float32) for name in ("user_lag", "shape_lag")),
        # Its place in its burst, or 0 until it starts, and the part of a job that the sample lacks.
        *((name, np.float32) for name in ("rank", "credit")),
        ("tier", np.int32),  # it joins the lists up to this TIER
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
        *((name, np.int32, CAPACITY) for name in ("user", "group", "name", "script", "queue")),
        *((name, np.int32, CAPACITY) for name in ("outcome", "row", "source", "bin")),
        ("same_program", np.int32, CAPACITY),  # by its name or, for a new name, by its script
        *((name, np.float32, CAPACITY) for name in ("limit", "other_limits", "cpus", "features")),
        *((name, np.float32, CAPACITY) for name in ("value", "user_lag", "shape_lag", "position")),
        *((name, np.float32, CAPACITY) for name in ("age", "distance", "weight", "scaled")),
        ("mass", np.float32, 2 * (BINS + 1)),  # by bin: exact values, then lower bounds
        *((name, np.float32, BINS) for name in ("column", "edge", "cost")),
        ("name_age", np.float32),  # that of the user's latest result with the query's name
        ("origin", np.float64),  # the submit time from which `age` is counted
        # Where the lists end. Results come first; failed and running jobs follow.
        *((name, np.int32) for name in ("same_shape", "same_script", "own", "results")),
        *((name, np.int32) for name in ("finished", "count")),
        # The results of the query's program: all, the user's, and the first ones with its shape.
        *((name, np.int32) for name in ("same_name", "own_same_name", "alike")),
        ("variance", np.float32),  # of the user's results of that program, at most 1
        # The newest and the oldest job read from each list.
        *((name, np.int32, LISTS) for name in ("newest", "oldest")),
    ],
    align=True,
)


class Weights(NamedTuple):
    """A neighbour weighs 2^-D, and D is the sum of these, each times its difference."""

    # For another label, and for another request for the other resources.
    user: float = 0.0
    group: float = 0.0
    name: float = 0.0
    queue: float = 0.0
    other_limits: float = 0.0
    # For each doubling between the two jobs, up to four, and for any difference.
    limit: float = 0.0
    cpus: float = 0.0
    stranger_cpus: float = 0.0  # in place of `cpus`, for another user's job
    either_differs: float = 0.0
    over_limit: float = 0.0  # for each doubling by which its value is above the job's limit
    features: float = 0.0  # for the sum of the features' relative differences
    # For each doubling between the results that preceded the two submissions.
    user_lag: float = 0.0
    shape_lag: float = 0.0
    same_shape_lag: float = 0.0  # up to a quarter of a doubling
    # For each doubling of its age, and of its position in its list.
    age: float = 0.0
    own_age: float = 0.0  # beyond a few days, for the user's own jobs
    position: float = 0.0
    failed_position: float = 0.0
    running_position: float = 0.0
    # For the list that it came from, and for a timeout.
    same_script: float = 0.0
    same_user: float = 0.0
    user_sample: float = 0.0
    similar: float = 0.0
    same_limit: float = 0.0
    failed: float = 0.0
    running: float = 0.0
    killed: float = 0.0
    # For another shape of the user's, another name or another user: for each doubling of the
    # results that have the job's own.
    shape_crowding: float = 0.0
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
    follow_near_limit: float = 0.0  # for a job that used most of a lower limit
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
        ("latest", np.int32),  # the user's latest like result, or NO_JOB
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
    max_scale: float  # without a cap, the site's size counts as at most so many doublings more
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
