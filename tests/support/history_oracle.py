"""The `history` method in plain loops and float64, sharing no code with the package.

A job is a dict with the keys of `describe`. Amounts are base-2 logarithms, and None is unknown.
"""

import math
import re
from collections import namedtuple
from itertools import pairwise
from statistics import pvariance

DEPTH = {"shape": 32, "same_script": 32, "same_user": 12, "user_sample": 56, "similar": 10}
DEPTH |= {"same_limit": 40, "anyone": 2, "failed": 48, "running": 24}
OWN = ("shape", "same_script", "same_user", "user_sample")
BINS, MARGIN, NEGLIGIBLE = 32, 0.015, 1e-3
ROUGH, TIE = 0.008, 1.005  # the error of the kernels' logarithm, and costs that they cannot part

Neighbour = namedtuple("Neighbour", "job source position value same_program", defaults=[False])
Point = namedtuple("Point", "value weight source killed")


def describe(rows, target, features):
    """The rows of a job table, in order of submission, each with what was known at that time."""
    own, other = ("requested_time", "requested_memory")[:: -1 if target == "memory" else 1]
    jobs = []
    for number, row in enumerate(rows):
        job = {name: row.get(name) for name in ("user", "group", "name", "queue")}
        job |= {name: row[name] for name in ("submit", "start", "end")}
        job |= {"limit": _log(row.get(own)), "features": [row[name] for name in features]}
        job |= {"cpus": _log(row.get("cpus")), "value": _log(row[target]), "number": number}
        timeout = target == "runtime" and row["state"] == "timeout"
        job["outcome"] = (
            "measured" if row["state"] == "completed" else "killed" if timeout else "failed"
        )
        job["bounds_while_running"], job["exceeded"] = target == "runtime", False
        job["burst"], job["other_limits"] = 1, row.get(other)
        job["script"] = job["name"] and re.sub(r"\d+", "#", job["name"])
        jobs.append(job)
    latest = {}
    for job in sorted(jobs, key=lambda j: j["start"]):
        last = latest.get(_script_shape(job), job | {"rank": 0, "credit": 0})
        job["rank"] = 1 + last["rank"] / 2 ** (abs(job["submit"] - last["submit"]) / (6 * 3600))
        job["sampled"], job["credit"] = divmod(last["credit"] + min(3 / job["rank"], 1), 1)
        latest[_script_shape(job)] = job
    for job in jobs:
        mine = [j for j in jobs if j["user"] == job["user"]]
        ended = _ended([j for j in mine if j["sampled"] or j["outcome"] != "failed"], job["submit"])
        alike = [j for j in ended if _shape(j) == _shape(job) and j["outcome"] != "failed"]
        job["user_lag"] = ended[-1]["value"] if ended else None
        job["shape_lag"] = alike[-1]["value"] if alike else None
    return jobs


def _log(amount):
    return math.log2(amount) if amount is not None and amount > 0 else None


def _ended(jobs, now):
    return sorted((job for job in jobs if job["end"] <= now), key=lambda j: (j["end"], j["number"]))


def _shape(job):
    return job["user"], job["name"], job["limit"], job["cpus"]


def _script_shape(job):
    return job["user"], job["script"], job["limit"], job["cpus"]


def _is_named(job):
    return job["name"] not in (None, "wrap")


def lists(job, jobs):
    """The earlier jobs that `job` may see, by list, newest first."""
    now = job["submit"]
    ended = _ended(jobs, now)
    results = [j for j in ended if j["outcome"] != "failed"]
    own = [j for j in results if j["user"] == job["user"]]
    sample = [j for j in results if j["sampled"]]
    mine = [j for j in jobs if j["user"] == job["user"] and j["sampled"]]

    def kind(j):
        return j["script"] if _is_named(j) else (j["limit"], j["cpus"])

    def about(j):
        return j["limit"] and math.floor(j["limit"] + 0.25)

    running = [j for j in mine if j["start"] < now < j["end"] and j["bounds_while_running"]]
    found = {
        "shape": [j for j in own if _shape(j) == _shape(job)],
        "same_script": [j for j in sample if _script_shape(j) == _script_shape(job)],
        "same_user": own,
        "user_sample": [j for j in own if j["sampled"]],
        "similar": [j for j in sample if kind(j) == kind(job)],
        "same_limit": [j for j in results if j["rank"] < 2 and about(j) == about(job)],
        "anyone": results,
        "failed": [j for j in _ended(mine, now) if j["outcome"] == "failed"],
        "running": sorted(running, key=lambda j: j["start"]),
    }
    return {source: listed[::-1][: DEPTH[source]] for source, listed in found.items()}


def neighbours(job, found):
    """Each job once, from the first list that has it."""
    near = {}
    for source, listed in found.items():
        for position, j in enumerate(listed):
            value = math.log2(job["submit"] - j["start"]) if source == "running" else j["value"]
            near.setdefault(j["number"], Neighbour(j, source, position, value))
    own = [n.job for n in near.values() if n.source in OWN]
    names = {j["name"] for j in own if j["script"] == job["script"]}
    key = "script" if job["name"] not in names and len(names) >= 3 else "name"
    job["alike"] = sum(n.source in OWN[: 1 + (key == "script")] for n in near.values())
    return [n._replace(same_program=n.job[key] == job[key]) for n in near.values()]


def _is_result(neighbour):
    return neighbour.source not in ("failed", "running")


def _change(a, b):
    return 0.0 if a is None or b is None else a - b


def _lag(a, b):
    return 0.0 if a == b else math.inf if None in (a, b) else abs(a - b)


def _unlike(a, b):
    if a == b or a != a:
        return 0
    return 1 if isinstance(a, str) or b != b else min(abs(a - b) / max(abs(a), abs(b)), 1)


def _named(job, near):
    """The user's results of the job's program."""
    return [n.job for n in near if _is_own(job, n) and n.same_program and _is_named(job)]


def _is_own(job, neighbour):
    return _is_result(neighbour) and neighbour.job["user"] == job["user"]


def weigh(job, near, w, origin, for_request):
    """The neighbours as weighted points. For a request, ages count from `origin`."""
    own, named = [n for n in near if n.source in OWN], _named(job, near)
    wait = 0 if for_request else job["submit"] - origin
    name_age = max(min((origin - j["submit"] for j in named), default=0), 0)
    by_label = {name: w[name] for name in ("user", "group", "queue", "other_limits")}
    by_label["user"] += w["user_crowding"] * math.log2(1 + len(own))
    by_label["user"] += w["stranger_crowding"] * math.log2(1 + len(named))
    by_name = w["name"] + w["name_crowding"] * math.log2(1 + len(named))
    by_name += w["name_age"] * math.log2(1 + name_age / (200 + wait))
    crowding = w["shape_crowding"] * math.log2(1 + sum(n.source in OWN[:2] for n in near))
    running = sum(n.source == "running" for n in near)
    by_source = w | {"shape": 0, "anyone": w["similar"] + 2}
    values = [j["value"] for j in named]
    variance = min(pvariance(values) + 1 / len(values) ** 2, 1) if values and not for_request else 1
    points = []
    for j, source, position, value, same_program in near:
        mine = j["user"] == job["user"]
        more_limit, more_cpus = _change(job["limit"], j["limit"]), _change(job["cpus"], j["cpus"])
        power = w["follow_limit"] * (variance if mine and same_program else 1)
        if more_limit > 0 and value - j["limit"] > -0.3:
            power = w["follow_near_limit"]
        shifts = power * more_limit, w["follow_cpus"] * more_cpus
        scaled = value + sum(max(shift, 0) if for_request else shift for shift in shifts)
        length = min(max(_change(scaled, job["limit"]), -10), 0)
        bonus = w["length_bonus"] * (scaled - near[0].value)
        bonus += w["near_limit_bonus"] * max(length, -4)
        lag = _lag(job["shape_lag"], j["shape_lag"])
        age = max(origin - j["submit"] + wait, 0 if mine else wait)
        killed = j["outcome"] == "killed" and source != "running"
        distance = (
            sum(weight for name, weight in by_label.items() if job[name] not in (None, j[name]))
            + by_name * (job["name"] is not None and not same_program)
            + w["features"] * sum(map(_unlike, job["features"], j["features"]))
            + w["limit"] * min(abs(more_limit), 4)
            + w["over_limit"] * min(max(_change(value, job["limit"]), 0), 3)
            + w["cpus" if mine else "stranger_cpus"] * min(abs(more_cpus), 4)
            + (w["either_differs"] + mine * crowding) * (more_limit != 0 or more_cpus != 0)
            + w["user_lag"] * min(_lag(job["user_lag"], j["user_lag"]), 6)
            + w["shape_lag"] * min(lag, 6)
            + w["same_shape_lag"] * min(24 * lag, 6)
            + w["age"] * math.log2(1 + age / 200)
            + w["own_age"] * mine * math.log2(1 + age / (3 * 86400))
            + (w["position"] + w.get(f"{source}_position", 0)) * math.log2(1 + position)
            + (w.get(f"{source}_length", 0) + w["stranger_length"] * (not mine)) * length
            + w["killed"] * killed
            + by_source[source]
            - bonus / (1 + running)
        )
        points.append(Point(scaled, 2**-distance, source, killed))
    return points


def survival(points, first_edge, step, tail, power):
    """Kaplan-Meier: the chance of a value above each bin."""
    bins = [min(max(math.floor((p.value - first_edge) / step), 0), BINS) for p in points]
    curve, surviving = [], 1.0
    for b in range(BINS):
        at_risk, ended = tail, 0.0
        for point, own_bin in zip(points, bins, strict=True):
            censored = point.killed or point.source == "running"
            at_risk += point.weight * (own_bin >= b and not (censored and own_bin == 0))
            ended += point.weight * (own_bin == b and not censored)
        surviving *= 1 - (ended + (1 - 2 ** (-power * step)) * tail * tail / at_risk) / at_risk
        curve.append(surviving)
    return curve


def estimate(points, ceiling, error_price, error):
    """The estimates that are all but the best, and the effective number of jobs behind them."""
    total = sum(p.weight for p in points)
    values = [p.value for p in points if p.weight >= NEGLIGIBLE * total]
    bounded = sum(p.weight for p in points if p.killed or p.source == "running")
    high = min(max(values) + 2 * bounded / total, ceiling)
    step = min(max(high - min(values), 0.01), 16) / (BINS - 1)
    centres = [high - step * (BINS - 1 - b) for b in range(BINS)]
    above = [1, *survival(points, centres[0] - step / 2 + error, step, 0.004 * total, 2)]
    above[-1] = 0

    def loss(centre):
        e, expected = 2**centre, 0.0
        for b, y in enumerate(2**c for c in centres):
            error = 2 * (0.45 * (y - e) if y > e else 0.55 * (e - y))
            expected += (above[b] - above[b + 1]) * (error_price * error - min(e, y) / max(e, y))
        return expected

    def refined(centre):
        weights, offsets = 1e-6 * total, 0.0
        for p in points:
            if p.source != "running" and (not p.killed or p.value > ceiling - 0.01):
                offset = min(p.value, ceiling) - centre
                weight = p.weight * max(1 - abs(offset) / step, 0)
                weights, offsets = weights + weight, offsets + weight * offset
        return centre + offsets / weights + math.log2(averaged / (1 + error_price * 2**centre))

    # The mean of the quantiles from 33% to 57%.
    shares = [max(min(a, 0.67) - max(b, 0.43), 0) / 0.24 for a, b in pairwise(above)]
    averaged = 1 + error_price * _mean(zip((2**c for c in centres), shares, strict=True))

    best = _near_ties({centre: 1 + loss(centre) for centre in centres})
    return [*map(refined, best)], total**2 / sum(p.weight**2 for p in points)


def _near_ties(costs):
    """The kernels' logarithms are rough, so they may take any of these. The cheapest is first."""
    least = min(costs.values())
    return sorted((key for key in costs if costs[key] <= TIE * least), key=costs.get)


def new_program(job, near):
    """For a name that no result has: the share of the results whose names recur."""
    names = [n.job["name"] for n in near if _is_result(n)]
    if not _is_named(job) or any(n.same_program for n in near if _is_result(n)):
        return 0
    return sum(name in names[max(k - 8, 0) : k] for k, name in enumerate(names)) / len(names)


def steady_runs(job, near, points):
    count = job["alike"] if job["alike"] >= 4 else sum(n.source in OWN for n in near)
    alike = [k for k in range(count) if near[k].same_program or not _named(job, near)]
    gaps = [abs(near[k].job["submit"] - near[k - 1].job["submit"]) if k else 1800 for k in alike]
    values = [points[k].value for k in alike] or [0]
    return sum(min(gap / 1800, 1) for gap in gaps) / 4 ** (max(values) - min(values))


def curve(job, near, points, s):
    """The results' mean, and (value, chance of more) from there up to the largest request."""
    limit, capped = job["limit"], s["rules"]["cap"] and job["limit"] is not None
    results = [p for p in points if _is_result(p)]
    total = sum(p.weight for p in results)
    own = [(n.value, p.weight) for n, p in zip(near, points, strict=True) if n.source in OWN]
    close = [(v, w) for v, w in own if limit and v > limit - 0.5 and w >= NEGLIGIBLE * total]
    ceiling = math.inf if limit is None else limit
    if not capped and sum(weight for _, weight in close) >= s["rules"]["risk"] * total:
        ceiling = max(close)[0] + 0.5
    usual = sum(p.weight * min(p.value, ceiling) for p in results) / total
    spread = math.sqrt(
        sum(p.weight * (min(p.value, ceiling) - usual) ** 2 for p in results) / total
    )
    high = max(usual, *(p.value for p in points if p.weight >= NEGLIGIBLE * total))
    high = min(high + 2 * MARGIN, ceiling)
    low = min(usual, high - MARGIN)
    reach = s["rules"]["reach"] + 2 / len(results) ** 2
    top = min(high + reach if limit is None else max(limit, high + 0.5), ceiling)
    grid = [low + (high - low) * b / (BINS - 1) for b in range(BINS)]
    grid += [high + (top - high) * (b / 16) ** 2 for b in range(1, 16)] + [top]

    covariates = {
        "base": 1,
        "weight": max(math.log2(total), -20),
        "support": math.log2(total**2 / sum(p.weight**2 for p in results)),
        "headroom": min(top - usual, 12),
        "same_shape": math.log2(1 + job["alike"]),
        "own": math.log2(1 + sum(n.source in OWN for n in near)),
        "new_name": _is_named(job) / (1 + len(_named(job, near))),
        "cpus": job["cpus"] or 0,
        "steady": math.log2(1 + (1 - new_program(job, near)) * steady_runs(job, near, points)),
    }
    tails = s["near"], s["far"]
    shares = [
        1 / (1 + 2 ** -sum(tail[name] * covariates[name] for name in covariates)) for tail in tails
    ]
    shares[0] *= 1 - shares[1]
    scales = [2 ** tail["scale"] * (spread + 0.03) ** tail["scale_spread"] for tail in tails]

    # Each point moves up to the first value of the grid that covers it.
    exact, bounds = [], []
    for p in points:
        b = next((b for b in range(BINS) if p.value + MARGIN < grid[b]), math.inf)
        if b == math.inf or (_is_result(p) and not p.killed):
            exact.append((b, p.weight))
        elif b > 0:
            bounds.append((b, p.weight))
    exact.append((0, 1e-6 * sum(weight for _, weight in bounds)))

    def outgrows(a, b):
        tails = zip(shares, scales, strict=True)
        return 1 if a > b else sum(share * 2 ** ((grid[a] - grid[b]) / x) for share, x in tails)

    first = [_mean((outgrows(a, b), w) for a, w in exact) + 1e-7 for b in range(len(grid))]
    chances, new = [], new_program(job, near)
    for b, value in enumerate(grid):
        from_bounds = [(1 if a > b else first[b] / first[a - 1], w) for a, w in bounds]
        chance = _mean([(first[b], w) for _, w in exact] + from_bounds)
        below_limit = limit is not None and value < limit - MARGIN
        chances.append(max(chance, (new * new / 2 if capped else new) * below_limit))
    return usual, list(zip(grid, chances, strict=True))


def _mean(pairs):
    pairs = list(pairs)
    return sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)


def work_beyond(points):
    """E[y if y > r else 0] in plain units, for the part of a curve that starts at r."""
    area = sum((p + q) / 2 * (2**b - 2**a) for (a, p), (b, q) in pairwise(points))
    return 2 ** points[0][0] * points[0][1] + area


def _debt(state, rules):
    return min(max(state["exceeded"] - 0.85 * rules["risk"] * state["checked"], 0), 10)


def request(job, own_results, usual, points, rules, state, unguarded):
    """The points of a curve with the least expected cost. `own_results` are all of the user's."""
    faded = [(2 ** ((j["end"] - own_results[-1]["end"]) / (60 * 86400)), j) for j in own_results]
    count = sum(share for share, _ in faded)
    kills, bursts = (sum(share * j[name] for share, j in faded) for name in ("missed", "burst"))
    in_debt = 2 ** (rules["user_debt"] * max(kills / (count * rules["risk"] + 1) - 1, 0))
    max_risk = min(rules["max_risk"] * rules["risk"] / (6 if unguarded else 1), 0.5) / in_debt
    by_work = rules["work_risk"] < 1
    typical = usual
    if state["steps"]:
        typical = _log(state["work"]) - (job["cpus"] or 0) if by_work else _log(state["typical"])
    capped = rules["cap"] and job["limit"] is not None
    scale = typical + rules["own_scale"] * (usual - typical)
    scale = scale if capped else min(scale, usual + rules["max_scale"])
    exposure = (bursts / (count + 1) + 2) / (count + 1)
    price = (
        2 ** (state["level"] + 0.3 * _debt(state, rules) + scale)
        * in_debt
        * (1 + rules["user_burst"] * exposure)
    )
    price += 2 ** job["limit"] if capped else 0
    work_price = by_work * 2 ** (state["work_level"] + 0.15 * state["debt"])
    costs = {points[-1][0]: 2 ** points[-1][0]}
    for b, (value, chance) in enumerate(points[:-1]):
        if chance <= max_risk and value not in costs:
            costs[value] = 2**value + price * chance + work_price * work_beyond(points[b:])
    return _near_ties(costs)


def forecast(job, jobs, settings, state):
    """The job's possible estimates and requests in plain units, and its support; or None."""
    found = lists(job, jobs)
    if not found["anyone"]:
        return None
    near = neighbours(job, found)
    capped = bool(settings["rules"]["cap"]) and job["limit"] is not None
    ceiling = job["limit"] if capped else math.inf
    origin = (found["same_user"] or found["anyone"])[0]["submit"]
    points = weigh(job, near, settings["request"], origin, for_request=True)
    usual, job["curve"] = curve(job, near, points, settings)
    own = _own_results(job, jobs, job["submit"])
    unguarded = job["limit"] is None and not job["alike"]
    options = request(job, own, usual, job["curve"], settings["rules"], state, unguarded)
    like = [n for n in near if n.same_program and n.job["cpus"] == job["cpus"]]
    running = [n for n in like if n.source == "running" and n.job["submit"] >= origin]
    longest = max((n.value for n in running), default=-math.inf)
    latest = (_ended([n.job for n in like if _is_own(job, n)], math.inf) or [None])[-1]
    killed = latest and (latest["outcome"] == "killed" or latest["exceeded"])
    floor = latest["value"] + math.log2(1.5) if killed else -math.inf
    options = [longest + math.log2(1.5) if longest > asked else asked for asked in options]
    options = [min(max(asked, floor), ceiling) for asked in options]
    points = weigh(job, near, settings["estimate"], origin, for_request=False)
    guesses, error_price = [], 100 / (state["typical"] or 2**usual)
    for error in (-ROUGH, ROUGH, 0):  # a neighbour may be on either side of a bin's edge
        best, support = estimate(points, ceiling, error_price, error)
        guesses += best
    return [2**guess for guess in guesses], [2**asked for asked in options], support


def _own_results(job, jobs, now):
    return [j for j in _ended(jobs, now) if j["user"] == job["user"] and j["outcome"] != "failed"]


def judge(job, jobs, asked, rules, state):
    """Note on a job that has ended what became of the request `asked`, and move the prices."""
    value, risk = 2 ** job["value"], rules["risk"]
    capped = rules["cap"] and job["limit"] is not None
    at_ceiling = job["limit"] is not None and math.isclose(asked, 2 ** job["limit"])
    job["exceeded"] = value > asked * (1 + 1e-12) > 0
    stopped_there = job["outcome"] == "killed" and math.isclose(value, asked)
    job["missed"] = missed = not at_ceiling and (job["exceeded"] or stopped_there)
    own = _own_results(job, jobs, job["end"])
    if job["outcome"] != "failed" and own[0] is not job:
        last = own[[j["number"] for j in own].index(job["number"]) - 1]
        job["burst"] += last["burst"] / 2 ** (abs(job["submit"] - last["submit"]) / (3 * 3600))
    state["checked"] += asked > 0
    state["exceeded"] += missed
    early = {"failed": not 0 < asked <= 2 * value, "killed": not at_ceiling}.get(
        job["outcome"], False
    )
    if early and not missed:
        return
    stopped = missed and job["outcome"] == "killed" and job["value"] < job["limit"]
    if stopped and rules["work_risk"] < 1:
        beyond = [point for point in job["curve"] if point[0] >= job["value"]]
        value = work_beyond(beyond) / beyond[0][1]
    work = value * 2 ** (job["cpus"] or 0)
    state["steps"] += 1
    for name, new in (("typical", value), ("work", work), ("squares", work**2 * job["burst"])):
        state[name] += (new - state[name]) / state["steps"]
    step = max(0.015, 2 / math.sqrt(state["steps"] + 8)) * math.sqrt(0.05 / risk)
    state["evidence"] += (1 / job["burst"] - state["evidence"]) / state["steps"]
    if not asked:
        return
    step *= min(1 / job["burst"] / state["evidence"], 1)
    level = state["level"] + step * (missed - risk * max(0.85 - _debt(state, rules) / 10, 0.1))
    first, first_for_work = math.log2(0.4 / risk), math.log2(0.2 / rules["work_risk"])
    state["level"] = min(max(level, rules["min_level"] if capped else first - 11), first + 6.3)
    allowed = rules["work_risk"] * state["work"] * (state["steps"] + 100)
    excess = work / min(state["squares"] / state["work"], allowed / 20)
    excess *= missed - 0.85 * rules["work_risk"]
    state["debt"] = min(max(state["debt"] + excess, -7), 40)
    level = state["work_level"] + 0.03 * excess / job["burst"]
    state["work_level"] = min(max(level, first_for_work - 5), first_for_work + 6.3)


def replay(rows, target, features, settings, requests):
    """Each job's forecast. The verdicts are on `requests`, so that a difference cannot snowball."""
    jobs, forecasts, n_ended = describe(rows, target, features), [], 0
    rules = settings["rules"]
    state = dict.fromkeys(("typical", "work", "squares", "debt", "steps", "checked", "exceeded"), 0)
    state["evidence"] = 0
    state["level"] = math.log2(0.4 / rules["risk"])
    state["work_level"] = math.log2(0.2 / rules["work_risk"])
    for job in jobs:
        for ended in _ended(jobs, job["submit"])[n_ended:]:
            asked = requests[ended["number"]] if forecasts[ended["number"]] else 0
            judge(ended, jobs, asked, rules, state)
            n_ended += 1
        forecasts.append(forecast(job, jobs, settings, state))
    return forecasts
