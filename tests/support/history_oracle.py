"""The `history` method in plain loops and float64, sharing no code with the package.

A job is a dict with the keys of `describe`. Amounts are base-2 logarithms, and None is unknown.
"""

import math
from collections import namedtuple

DEPTH = {"shape": 32, "same_user": 24, "thinned": 40, "similar": 10, "anyone": 2}
DEPTH |= {"failed": 16, "running": 20}
BINS, MARGIN, NEGLIGIBLE = 32, 0.015, 1e-3

Neighbour = namedtuple("Neighbour", "job source position value")
Point = namedtuple("Point", "value weight source killed")


def describe(rows, target):
    """The rows of a job table, in order of submission, each with what was known at that time."""
    own, other = "requested_time", "requested_memory"
    if target == "memory":
        own, other = other, own
    jobs = []
    for number, row in enumerate(rows):
        job = {name: row.get(name) for name in ("user", "group", "name", "queue")}
        job |= {name: row[name] for name in ("submit", "start", "end")}
        job |= {"limit": _log(row.get(own)), "other_limit": _log(row.get(other))}
        job |= {"cpus": _log(row.get("cpus")), "value": _log(row[target]), "number": number}
        timeout = target == "runtime" and row["state"] == "timeout"
        job["outcome"] = (
            "measured" if row["state"] == "completed" else "killed" if timeout else "failed"
        )
        job["bounds_while_running"], job["exceeded"] = target == "runtime", False
        mine = [earlier for earlier in jobs if earlier["user"] == job["user"]]
        pause = job["submit"] - mine[-1]["submit"] if mine else math.inf
        job["pause"], job["hour"] = math.log2(10 + min(pause, 1e6)), job["submit"] / 3600 % 24
        ended = _ended(mine, job["submit"])
        alike = [j for j in ended if _shape(j) == _shape(job) and j["outcome"] != "failed"]
        job["user_lag"] = ended[-1]["value"] if ended else None
        job["shape_lag"] = alike[-1]["value"] if alike else None
        jobs.append(job)
    return jobs


def _log(amount):
    return math.log2(amount) if amount is not None and amount > 0 else None


def _ended(jobs, now):
    return sorted((job for job in jobs if job["end"] <= now), key=lambda j: (j["end"], j["number"]))


def _shape(job):
    return job["user"], job["name"], job["limit"], job["cpus"]


def lists(job, jobs):
    """The earlier jobs that `job` may see, by list, newest first."""
    now = job["submit"]
    ended = _ended(jobs, now)
    results = [j for j in ended if j["outcome"] != "failed"]
    own = [j for j in results if j["user"] == job["user"]]
    thinned, passed = [], 0
    for j in own:
        if not thinned or abs(j["submit"] - thinned[-1]["submit"]) > 1800 or passed >= 24:
            thinned, passed = [*thinned, j], 0
        else:
            passed += 1
    key = (lambda j: j["name"]) if job["name"] else (lambda j: _shape(j)[1:])
    running = [j for j in jobs if j["user"] == job["user"] and j["start"] < now < j["end"]]
    found = {
        "shape": [j for j in own if _shape(j) == _shape(job)],
        "same_user": own,
        "thinned": thinned,
        "similar": [j for j in results if key(j) == key(job)],
        "anyone": results,
        "failed": [j for j in ended if j["outcome"] == "failed" and j["user"] == job["user"]],
        "running": sorted(running, key=lambda j: j["start"]) if job["bounds_while_running"] else [],
    }
    return {source: listed[::-1][: DEPTH[source]] for source, listed in found.items()}


def neighbours(job, found):
    """Each job once, from the first list that has it."""
    near = {}
    for source, listed in found.items():
        for position, j in enumerate(listed):
            value = math.log2(job["submit"] - j["start"]) if source == "running" else j["value"]
            near.setdefault(j["number"], Neighbour(j, source, position, value))
    return list(near.values())


def _is_result(neighbour):
    return neighbour.source not in ("failed", "running")


def _change(a, b):
    return 0.0 if a is None or b is None else a - b


def _size(doublings):
    return min(abs(doublings), 4) + (doublings != 0)


def _lag(a, b):
    return 0.0 if a == b else math.inf if None in (a, b) else abs(a - b)


def weigh(job, near, w, origin, wait, capped, cpus_may_lower):
    """The neighbours as weighted points. Ages count from `wait` seconds after `origin`."""
    own = [n for n in near if n.source in ("shape", "same_user", "thinned")]
    named = [n.job for n in near if _is_result(n) and job["name"]]
    named = [j for j in named if (j["user"], j["name"]) == (job["user"], job["name"])]
    name_age = max(min((origin - j["submit"] for j in named), default=0), 0)
    by_label = {name: w[name] for name in ("user", "group", "name", "queue")}
    by_label["user"] += w["user_crowding"] * math.log2(1 + len(own))
    by_label["name"] += w["name_crowding"] * math.log2(1 + len(named))
    by_label["name"] += w["age"] * math.log2(1 + name_age / (200 + wait))
    crowding = w["crowding"] * math.log2(1 + sum(n.source == "shape" for n in near))
    bonus = w["length_bonus"] / (1 + sum(n.source == "running" for n in near))
    handicap = w | {"shape": 0, "anyone": w["similar"] + 2}
    points = []
    for j, source, position, value in near:
        more_limit, more_cpus = _change(job["limit"], j["limit"]), _change(job["cpus"], j["cpus"])
        lag, hours = _lag(job["shape_lag"], j["shape_lag"]), abs(job["hour"] - j["hour"])
        distance = (
            sum(weight for name, weight in by_label.items() if job[name] not in (None, j[name]))
            + w["limit"] * _size(more_limit)
            + w["other_limit"] * (_change(job["other_limit"], j["other_limit"]) != 0)
            + w["cpus"] * _size(more_cpus)
            + crowding * (more_limit != 0 or more_cpus != 0)
            + w["pause"] * abs(job["pause"] - j["pause"])
            + w["user_lag"] * min(_lag(job["user_lag"], j["user_lag"]), 6)
            + w["shape_lag"] * (min(lag, 6) + min(24 * lag, 6))
            + w["hour"] * min(hours, 24 - hours)
            + w["age"] * math.log2(1 + max(origin - j["submit"] + wait, 0) / 200)
            + (w["position"] + w["running_position"] * (source == "running"))
            * math.log2(1 + position)
            + handicap[source]
        )
        full = capped and j["limit"] is not None and value - j["limit"] > -0.3
        value += (1 if full else w["follow_limit"]) * (more_limit if capped else max(more_limit, 0))
        value += w["follow_cpus"] * (more_cpus if cpus_may_lower else max(more_cpus, 0))
        length = value - near[0].value + 2 * min(max(_change(value, job["limit"]), -4), 0)
        killed = j["outcome"] == "killed" and source != "running"
        points.append(Point(value, 2 ** (bonus * length - distance), source, killed))
    return points


def survival(points, bounds, first_edge, step, tail, power):
    """Kaplan-Meier: the chance of a value above each bin. Points from `bounds` are censored."""
    bins = [min(max(math.floor((p.value - first_edge) / step), 0), BINS) for p in points]
    curve, surviving = [], 1.0
    for b in range(BINS):
        at_risk, ended = tail, 0.0
        for point, own_bin in zip(points, bins, strict=True):
            censored = point.killed or point.source in bounds
            at_risk += point.weight * (own_bin >= b and not (censored and own_bin == 0))
            ended += point.weight * (own_bin == b and not censored)
        surviving *= 1 - (ended + (1 - 2 ** (-power * step)) * tail * tail / at_risk) / at_risk
        curve.append(surviving)
    return curve


def estimate(points, ceiling, error_price):
    """The estimate, and the effective number of jobs behind it."""
    total = sum(p.weight for p in points)
    values = [p.value for p in points if p.weight >= NEGLIGIBLE * total]
    bounded = sum(p.weight for p in points if p.killed or p.source == "running")
    high = min(max(values) + 2 * bounded / total, ceiling)
    step = min(max(high - min(values), 0.01), 16) / (BINS - 1)
    centres = [high - step * (BINS - 1 - b) for b in range(BINS)]
    above = [1, *survival(points, ["running"], centres[0] - step / 2, step, 0.004 * total, 2)]
    above[-1] = 0

    def loss(centre):
        e, expected = 2**centre, 0.0
        for b, y in enumerate(2**c for c in centres):
            error = 2 * (0.45 * (y - e) if y > e else 0.55 * (e - y))
            expected += (above[b] - above[b + 1]) * (error_price * error - min(e, y) / max(e, y))
        return expected

    centre, weights, offsets = min(centres, key=loss), 1e-6 * total, 0.0
    for p in points:
        if p.source != "running" and (not p.killed or p.value > ceiling - 0.01):
            offset = min(p.value, ceiling) - centre
            weight = p.weight * max(1 - abs(offset) / step, 0)
            weights, offsets = weights + weight, offsets + weight * offset
    return centre + offsets / weights, total**2 / sum(p.weight**2 for p in points)


def unfamiliarity(job, near):
    names = [n.job["name"] for n in near if _is_result(n)]
    if not job["name"] or job["name"] in names:
        return 1 / (1 + names.count(job["name"]) if job["name"] else 1 + len(names))
    return sum(name in names[max(k - 8, 0) : k] for k, name in enumerate(names)) / len(names)


def request(job, near, points, s, calibration, wait):
    """The request with the least expected cost, before the rules for kills and running jobs."""
    limit, capped = job["limit"], s["cap"] and job["limit"] is not None
    ceiling = limit if capped else math.inf
    results = [p for p in points if _is_result(p)]
    total = sum(p.weight for p in results)
    usual = sum(p.weight * min(p.value, ceiling) for p in results) / total
    squares = sum(p.weight * (min(p.value, ceiling) - usual) ** 2 for p in results)
    power = 1 / (s["tail_scale"] + s["tail_spread"] * math.sqrt((squares + 0.05) / (total + 0.05)))
    typical = _log(calibration["typical"]) or usual
    scale = min(typical + s["own_scale"] * (usual - typical), usual + s["max_scale"])
    price = 2 ** (calibration["level"] + scale) + (s["rerun"] * 2**limit if capped else 0)
    stale = (1 + wait / 3600) ** s["staleness"]
    surprises = min((calibration["exceeded"] + 2) / (calibration["steps"] * s["risk"] / 2 + 2), 1)
    tail = surprises * s["tail_share"] * total + stale * s["tail_weight"]
    at_limit = stale * s["own_limit"] / (stale * s["own_limit"] + total)
    at_limit = 0 if limit is None else max(at_limit, s["unfamiliar"] * unfamiliarity(job, near))
    unguarded = limit is None and all(n.source != "shape" for n in near)
    max_risk = s["risk"] if unguarded else s["max_risk"]

    high = max(usual, *(p.value for p in points if p.weight >= NEGLIGIBLE * total))
    high = min(high + 2 * MARGIN, ceiling)
    low = min(usual, high - MARGIN)
    step = (high - low) / (BINS - 1)
    curve = survival(points, ["failed", "running"], low - step - MARGIN, step, tail, power)
    choices = {low + step * b: chance for b, chance in enumerate(curve)}

    def in_tail(value):
        return curve[-1] * 2 ** (power * (high - value))

    # Beyond the bins, the choices are the Pareto tail's own best point and the limit.
    far = [high + k / 200 for k in range(2400)]
    far = [value for value in far if in_tail(value - MARGIN) * (1 - at_limit) <= max_risk]
    far = min(far, key=lambda value: 2**value + price * in_tail(value) * (1 - at_limit))
    for value in (far, far if limit is None else limit if capped else max(far, limit)):
        choices[min(value, ceiling)] = 0 if value >= ceiling else in_tail(value)

    def cost(value):
        below_limit = limit is not None and value < limit - 1e-9
        chance = choices[value] * (1 - at_limit) + at_limit * below_limit
        allowed = chance <= max_risk or (value > high and not below_limit)
        return 2**value + price * chance if allowed or value == ceiling else math.inf

    return min(choices, key=cost), typical


def forecast(job, jobs, settings, calibration):
    """The estimate, request and support of `job` in plain units, or None without results."""
    found = lists(job, jobs)
    if not found["anyone"]:
        return None
    near = neighbours(job, found)
    capped = bool(settings["cap"]) and job["limit"] is not None
    ceiling = job["limit"] if capped else math.inf
    origin = (found["same_user"] or found["anyone"])[0]["submit"]
    wait = job["submit"] - origin
    points = weigh(job, near, settings["request"], origin, 0, capped, cpus_may_lower=False)
    asked, typical = request(job, near, points, settings, calibration, wait)

    def alike(j):
        return all(j[name] == job[name] for name in ("user", "name", "cpus"))

    running = [n for n in near if n.source == "running" and n.job["submit"] >= origin]
    longest = max((n.value for n in running if alike(n.job)), default=-math.inf)
    asked = longest + math.log2(1.5) if longest > asked else asked
    latest = [j for source in ("same_user", "similar", "shape") for j in found[source][:1]]
    latest = next(filter(alike, latest), None)
    if latest and (latest["outcome"] == "killed" or latest["exceeded"]):
        asked = max(asked, latest["value"] + math.log2(1.5))
    asked = min(asked, ceiling)
    points = weigh(job, near, settings["estimate"], origin, wait, capped, cpus_may_lower=True)
    guess, support = estimate(points, ceiling, settings["absolute_error"] / 2**typical)
    return 2 ** min(guess, asked), 2**asked, support


def calibrate(state, job, asked, risk, capped):
    """Change `state` by the verdict on the request `asked` for a job that has ended."""
    value = 2 ** job["value"]
    at_ceiling = capped and math.isclose(asked, 2 ** job["limit"])
    job["exceeded"] = value > asked * (1 + 1e-12)
    stopped_there = job["outcome"] == "killed" and math.isclose(value, asked)
    exceeded = not at_ceiling and (job["exceeded"] or stopped_there)
    state["checked"] += 1
    state["exceeded"] += exceeded
    early = {"failed": value < asked / 2, "killed": not at_ceiling}.get(job["outcome"], False)
    if exceeded or not early:
        state["steps"] += 1
        state["typical"] += (value - state["typical"]) / state["steps"]
        step = max(0.015, 2 / math.sqrt(state["steps"] + 8)) * math.sqrt(0.05 / risk)
        debt = max(state["exceeded"] - 0.9 * risk * state["checked"], 0)
        level = state["level"] + step * (exceeded - risk * max(0.9 - debt / 10, 0.1))
        state["level"] = min(max(level, -1 if capped else -8), 5 - math.log2(risk))


def replay(rows, target, settings, requests):
    """Each job's forecast. The verdicts are on `requests`, so that a difference cannot snowball."""
    jobs, forecasts, judged = describe(rows, target), [], 0
    state = dict.fromkeys(("typical", "steps", "checked", "exceeded"), 0)
    state["level"] = math.log2(0.4 / settings["risk"])
    for job in jobs:
        for ended in _ended(jobs, job["submit"])[judged:]:
            judged += 1
            if forecasts[ended["number"]]:
                capped = settings["cap"] and ended["limit"] is not None
                calibrate(state, ended, requests[ended["number"]], settings["risk"], capped)
        forecasts.append(forecast(job, jobs, settings, state))
    return forecasts
