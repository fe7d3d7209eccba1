"""The positions in the tables of productions, as format 2 stored them. Frozen."""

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

# A group's body: the layers of its `moments`, the row of its slopes in `models`, and two sizes.
WEIGHT, MEAN, COMOMENT, ORIGIN = range(4)
SLOPE, WATCH_SIZE = 0, 22
