"""The positions in the tables of productions, as format 2 stored them, and their names in 3."""

import numpy as np

from kernreg.common.model_file import State
from kernreg.compute.requests.calibrator import calibration_to_state, new_calibration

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

# Format 3's name for each position; "-" is dropped, and a whole number is marked with #.
_TOTALS = """- - - - #results #unswept clock #largest_family #powers usual_power #site_results
    mean_site_effect"""
_POOLED = "job_type residual_variance node start_up mean_events borrowed #unfitted"
_GROUP = f"""key #count #latest #family - {_POOLED} mean_residual cost #since shift cores
    events_variance recent_residual last_kill - #sends offset prior prior_variance shared
    first_submit last_end turnaround sum_1 sum_e sum_ee sum_w sum_ew finished #open_serial
    open_submit open_start open_limit open_events largest_cost unit"""
_FAMILY = f"""key #count - - - {_POOLED} mean_residual_variance intercept #senders group_variance
    speed_xx speed_xy variance_without_node #marginal_count marginal_mean marginal_log_mean
    marginal_log_variance"""
_PART = "key #count - #family #label #senders precision weighted_sum"
_SITE = "key #count #latest - mean_residual effect factor slowness"
# Format 3's new fields, which begin at 0. Watching for shifts starts anew.
_NEW = {
    "groups": """#blocks #block_results block_sum block_submit drift quiet_drift
        quiet_residual quiet_variance latest_start latest_residual""",
    "families": "#by_user sizing_precision sizing_intercept sizing_slope #blocks block_ratio",
    "parts": "#pooled",
}
_WATCH = "cusum #blocks change began first_seen #first_result"
_CHECKED, _EXCEEDED, _AFTER_A_KILL = 3, 4, 1.5


def in_format_3(state: State) -> State:
    """One target. Groups and families shared a table, and so did parts and sites."""
    old = state["tables"]
    rows, parts = old["groups"], old["parts"]
    is_family, is_site = rows[:, FAMILY] < 0, parts[:, FAMILY] < 0
    per_label = rows[:, PER_LABEL:].reshape(len(rows), (rows.shape[1] - PER_LABEL) // 4, 4)
    tables = {
        "totals": _named(old["totals"][None], _TOTALS),
        "groups": _named(rows[~is_family], _GROUP),
        "links": _named(per_label[~is_family], "label #part precision weighted_sum"),
        "watches": _named(np.zeros((np.count_nonzero(~is_family), 2, 6)), _WATCH),
        "families": _named(rows[is_family], _FAMILY),
        "factors": _named(per_label[is_family], "#values centre variance"),
        "parts": _named(parts[~is_site], _PART),
        "sites": _named(parts[is_site], _SITE),
    }
    for name, fields in _NEW.items():
        tables[name] |= _named(np.zeros((len(tables[name]["key"]), len(fields.split()))), fields)
    # Their weights had the cost in them.
    for name in ("sum_1", "sum_e", "sum_ee", "sum_w", "sum_ew"):
        tables["groups"][name] *= tables["groups"]["cost"] ** 2
    family_row = np.append(np.cumsum(is_family) - 1, -1)
    for name, field in (("totals", "largest_family"), ("groups", "family"), ("parts", "family")):
        tables[name][field] = family_row[tables[name][field]]
    tables["links"]["part"] = (np.cumsum(~is_site) - 1)[tables["links"]["part"]]
    tables["groups"]["last_kill"] /= _AFTER_A_KILL
    old["residuals"], order = old["errors"], np.argsort(is_family, kind="stable")
    stats = {name: old[name][order] for name in ("moments", "models", "residuals")}
    counts = {
        "checked": state["calibration"][_CHECKED],
        "exceeded": state["calibration"][_EXCEEDED],
    }
    calibration = calibration_to_state(new_calibration()) | counts
    new = {"layout": state["layout"] | {"is_grid": False}, "shifts": []}
    return state | new | {"tables": tables | stats, "calibration": calibration}


def _named(table: np.ndarray, names: str) -> dict[str, np.ndarray]:
    return {
        name.lstrip("#"): table[..., column].astype(np.int64 if name[0] == "#" else np.float64)
        for column, name in enumerate(names.split())
        if name != "-"
    }
