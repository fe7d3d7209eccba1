"""The arrays in which a model of productions lives, and the columns of each.

A *group* holds the jobs that agree in every label, such as one production on eight cores. A
*family* holds the groups of one job type. A *part* is one value of one label within a family, such
as an event type, or a site. Labels are hashes held in floats; 0 is none.
"""

from typing import NamedTuple

import numpy as np

# A job. Its labels start at LABELS, the tightest first, and its features follow them.
EVENTS, CPUS, POWER, SITE, HAS_INPUT, JOB_TYPE, LABELS = range(7)

# `settings`. Each label's first guess of its spread follows, then each feature's reach.
TARGET, N_LABELS, OWN_LABELS, NAMED_LABELS, OWN_JOBS, CORE_POWER = range(6)
WITH_START_UP, WITH_DRIFT, SEES_SITE, SEES_POWER, THRESHOLD, CAP, LENT_JOBS = range(6, 13)
POOLS_UNTYPED, SPREADS = range(13, 15)
RUNTIME, TIME_PER_EVENT, MEMORY = range(3)

# `totals`. Bodies below FROZEN belong to earlier models too, and are copied before they change.
N_GROUPS, N_PARTS, N_BODIES, FROZEN, RESULTS, NEWS, CLOCK, LARGEST_FAMILY = range(8)
N_POWERS, USUAL_POWER, SITE_RESULTS, SITE_CENTRE = range(8, 12)
JUDGED, DEBT, WORK_DEBT, USUAL_WORK = range(12, 16)
OVERALL = 16  # count, mean, and the mean and variance of the log, of all results
N_TOTALS = 20

# `groups`, for a group or a family. LATEST counts results; NOISE is the variance of a log error.
# A job takes NODE x (START_UP + events x COST) x what its features say.
KEY, COUNT, LATEST, FAMILY, BODY, TYPE_LABEL, NOISE, NODE, START_UP, MEAN_EVENTS = range(10)
BORROWED, UNFITTED, WANDER = range(10, 13)
# Only for a group. SINCE counts results since the last shift, which was by the factor SHIFT.
COST, SINCE, SHIFT, CORES, EVENTS_VARIANCE, RECENT, FLOOR, LAST_KILLED = range(13, 21)
REPORTING, OFFSET, PRIOR, PRIOR_VARIANCE, SHARED, FIRST_SUBMIT, LAST_END, TURNAROUND = range(21, 29)
# Weighted sums of 1, events, events squared, work, and events x work.
SUM_1, SUM_E, SUM_EE, SUM_W, SUM_EW = range(29, 34)
# The latest submission of a finished job, and the first job submitted after it.
FINISHED, OPEN_SERIAL, OPEN_SUBMIT, OPEN_START, OPEN_LIMIT, OPEN_EVENTS = range(34, 40)
# The largest cost on whatever node, and what costs are divided by before they teach the family.
LARGEST, UNIT = 40, 41
# Only for a family, in the same columns.
BASE, REPORTS, OWN_VARIANCE, SPEED_XX, SPEED_XY, BLIND_NOISE = range(13, 19)
USUAL_JOB = 19  # as OVERALL
# Four columns for each label follow. A group's: its label, its part, and its message to that part.
PER_LABEL = 42
LABEL, PART, MESSAGE_PRECISION, MESSAGE_SUM = range(4)
# A family's: the number of the label's values, and the mean and variance of their effects.
VALUES, CENTRE, VARIANCE = range(3)

# `parts`, after KEY, COUNT, LATEST and FAMILY (-1 for a site).
WHICH_LABEL, MEMBERS, PRECISION, WEIGHTED_SUM = range(4, 8)
SITE_MEAN, SITE_EFFECT, SITE_FACTOR, SITE_SPEED = range(4, 8)
PART_COLUMNS = 8

# Rows of `slots`, which are hash tables with -1 for a free slot.
BY_KEY, BY_OWNER, PART_BY_KEY = range(3)

# The steps of one forecast. The variance that each label adds to a new group's level follows.
GROUP_ROW, FAMILY_ROW, LEVEL, LEVEL_VARIANCE, START_UP_EVENTS, SIZE, RELATIVE = range(7)
NODE_FACTOR, VIEW, SITE_ROW, SIMILAR, RULE, LABEL_VARIANCES = range(7, 13)
NO_RULE, AFTER_KILL, STILL_RUNNING, OWN_LIMIT, CAPPED = range(5)
OWN_GROUP = -1  # for SIMILAR; else a label's position, then the family, all jobs and none
KNOWS_SITE, KNOWS_POWER = 1, 2  # the bits of a view


class Tables(NamedTuple):
    """One target's model. The last four arrays are the groups' bodies, found through BODY."""

    settings: np.ndarray
    totals: np.ndarray
    slots: np.ndarray  # (3, a power of two), int32
    groups: np.ndarray
    parts: np.ndarray
    moments: np.ndarray  # (bodies, 4, features + 1, features + 1)
    models: np.ndarray  # (bodies, 3, features)
    watches: np.ndarray  # (bodies, WATCH_SIZE)
    errors: np.ndarray  # (bodies, views, BINS), float32
