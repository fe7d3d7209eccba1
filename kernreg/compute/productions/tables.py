"""The tables in which a model of productions lives, and their fields.

A *group* holds the jobs that agree in every label, such as one production on eight cores. A
*family* holds the groups of one job type. A *part* is one value of one label within a family, such
as an event type: a level of a random factor. Labels are hashes held in floats; 0 is none.

A job takes node x (start_up + events x cost) x the factor of its features. A *residual* is the log
of what a job took over its estimate.
"""

from typing import Any, NamedTuple

import numpy as np

# A job is a vector. Its labels start at LABELS, the tightest first, and its features follow them.
EVENTS, CPUS, POWER, SITE, HAS_INPUT, JOB_TYPE, LABELS = range(7)

OWN_LIMIT, CAPPED = -1, -2  # the `rule` that set a request, unless it is one of the shared floors
OWN_GROUP = -1  # for `similar`; else a label's position, then the family, then none
KNOWS_SITE, KNOWS_POWER = 1, 2  # the bits of a view: what is known of a job's node


def _record(*lines: str) -> np.dtype:
    """Fields are floats, or integers if marked with #."""
    names = " ".join(lines).split()
    fields = [(name.lstrip("#"), np.int64 if name[0] == "#" else np.float64) for name in names]
    return np.dtype((np.record, fields))


SETTINGS = _record(
    "#is_wall_time #is_per_event",  # with neither, the target does not depend on events
    "core_power",  # a number of cores never seen starts from cost x cores ** this
    "#labels #named_labels",  # the cores are a further label
    "#by_user",  # without a production, the first two labels are user and name, and user
    "#own_labels #own_jobs",  # the labels that name an owner; the results that make a level its own
    "#with_start_up #with_drift #sees_site #sees_power #cap threshold",
    "lent_jobs #pools_untyped",  # the weight of a family's slopes; whether untyped jobs lend any
)
TOTALS = _record(
    "#groups #families #parts #sites #stats",  # the rows in use
    "#frozen",  # rows of statistics below this belong to earlier models too
    "#results #largest_family clock",
    "#unswept",  # the groups that have sent messages since the last sweep
    "#powers usual_power #site_results mean_site_effect",
)
_POOLED = (
    "key job_type #count #stats_row",
    "residual_variance node start_up mean_events",  # means; `node` is that of the nodes' factors
    "borrowed #unfitted",  # the weight of borrowed slopes; results since the slopes were fitted
)
FAMILY = _record(
    *_POOLED,
    "#senders intercept",  # the groups that send messages; the log cost before any effect
    "group_variance",  # of the groups' own effects
    "speed_xx speed_xy",  # sums for the slope of run time on a node's slowness, within sites
    "variance_without_node mean_residual_variance",  # relative; of one job, and of `mean_residual`
    "#marginal_count marginal_mean marginal_log_mean marginal_log_variance",  # of whole jobs
    "#by_user",  # whether its first group was a user's task
    "sizing_precision sizing_intercept sizing_slope",  # what log events a core say of a log cost
    "#blocks block_ratio",  # the variance of a block's mean residual, over that of one
)
GROUP = _record(
    *_POOLED,
    "#family #latest",  # `latest` is the number of all results at its last one
    "cost largest_cost cores events_variance",
    "#since shift",  # results since the last shift, and the factor of that
    "recent_residual mean_residual",  # means over the latest few jobs, and over many
    "latest_start latest_residual",  # of any result; `recent_residual` when that job ended
    "last_kill",  # if its latest result was a kill: what that job had used, over its estimate
    "#sends offset",  # `offset` is the part of the log cost that cores and features explain
    "prior prior_variance",  # of its log cost, from the other groups
    "shared unit",  # its cost without its own effect; what divides costs that teach the family
    "first_submit last_end turnaround",
    "sum_1 sum_e sum_ee sum_w sum_ew",  # weighted sums over events e and work w
    "#blocks #block_results block_sum block_submit",  # quiet blocks of results; the present one
    "drift",  # the sum of the log level's moves that no feature explains
    "quiet_drift quiet_residual quiet_variance",  # as they were at the last quiet block
    "finished",  # the latest submission of a finished job. The first job submitted after that:
    "#open_serial open_submit open_start open_limit open_events",
)
# For each group and label: its value, its part, and the Gaussian message that it sends there.
LINK = _record("label #part precision weighted_sum")
# For each family and label: the number of its values, and the distribution of their effects.
FACTOR = _record("#values centre variance")
# Two for each group. `began` is a time of submission, and `change` the log of a factor.
WATCH = _record("cusum #blocks change began first_seen #first_result")
# With its messages, summed. A user is `pooled` once their jobs' names have proved to be all new.
PART = _record("key #family #label #count #senders #pooled precision weighted_sum")
# `effect` is `mean_residual`, centred and shrunk; `factor` is its exponential.
SITE_ROW = _record("key #count #latest mean_residual effect factor slowness")
SLOT = _record("key #row")  # of a hash table; a free one has the row -1

# What the loop notes of a job. `residual` is the linear model's error as a share of the level. If
# it gave a shift away: that one's factor, time and first result, and the cost before.
TRACE = _record("#similar #odd cost residual shift shift_began #shift_result shift_from")
# One forecast. The estimate is level x size x features x node.
STEPS = _record(
    "#group #family #site #node_view #similar #rule",
    "level level_variance start_up_events size_factor features node",
    "skew",  # the log of the level's mean over its median
)


class Tables(NamedTuple):
    """One target's model. The last three arrays are statistics, found through `stats_row`.

    The two records come from Python as arrays of one, which Numba takes in much sooner.
    """

    settings: Any
    totals: Any
    scales: np.ndarray  # each label's prior spread of effects, then each feature's reach
    slots: np.ndarray  # a power of two of them
    groups: np.ndarray
    links: np.ndarray  # (groups, labels)
    watches: np.ndarray  # (groups, 2)
    families: np.ndarray
    factors: np.ndarray  # (families, labels)
    parts: np.ndarray
    sites: np.ndarray
    moments: np.ndarray  # (rows, 4, features + 1, features + 1)
    models: np.ndarray  # (rows, 3, features)
    residuals: np.ndarray  # (rows, views, BINS), float32
