"""Samples of a log's jobs with their neighbours, as the kernels see them."""

from typing import NamedTuple

import numba
import numpy as np

from kernreg.compute.history.curves import fill_curve
from kernreg.compute.history.estimates import estimate
from kernreg.compute.history.layout import CAPACITY, CURVE, NEIGHBOURS, UNKNOWN, Weights
from kernreg.compute.history.neighbours import gather_finished, gather_running, weigh

TERMS = Weights._fields[:-2]  # those that the distance is linear in


class Sample(NamedTuple):
    """n jobs, and their p neighbours in one sequence."""

    differences: np.ndarray  # (p, len(TERMS))
    job: np.ndarray  # (p,): whose neighbour it is
    bin: np.ndarray  # (p,): its place in that job's `mass`
    is_result: np.ndarray  # (p,)
    curves: np.ndarray  # (n,) CURVE records; for the estimate, only the bins' values are filled
    actual: np.ndarray  # (n,)
    weight: np.ndarray  # (n,): of each job in the loss


def draw(sizes, count):
    """Evenly spaced rows, as likely as their mean share of the `sizes`, and their weights.

    The first tenth of the rows has too little history, and is never drawn.
    """
    chance = sum(size / size.sum() for size in sizes)
    chance[: len(chance) // 10] = 0
    marks = (np.arange(count) + 0.5) / count * chance.sum()
    rows, times = np.unique(np.searchsorted(np.cumsum(chance), marks), return_counts=True)
    return rows, times / chance[rows]


def take_sample(jobs, queries, actual, weight, settings, for_request):
    """The neighbours of `queries`, binned as under `settings`. Jobs with no result are left out."""
    weights = settings.request if for_request else settings.estimate
    follow = {"follow_limit": weights.follow_limit, "follow_cpus": weights.follow_cpus}
    units = tuple(Weights(**{term: 1.0}, **follow) for term in TERMS)
    curves = np.zeros(len(queries), CURVE)
    differences = np.empty((len(queries) * CAPACITY, len(TERMS)), np.float32)
    places = np.empty((3, len(differences)), np.int32)
    p = _fill(jobs, queries, settings, units, for_request, curves, differences, places)
    kept, job = np.unique(places[0, :p], return_inverse=True)
    neighbours = differences[:p].copy(), job, places[1, :p], places[2, :p] > 0
    return Sample(*neighbours, curves[kept], actual[kept], weight[kept])


@numba.njit
def _fill(jobs, queries, settings, units, for_request, curves, differences, places):
    scratch, p, zero = np.zeros(1, NEIGHBOURS), 0, np.float32(0)
    for i in range(len(queries)):
        query, near = queries[i], scratch[0]
        gather_finished(query, jobs, near)
        if near["results"] == 0:
            continue
        gather_running(query, jobs, near, query["submit"])
        capped = settings.rules.cap > 0 and query["limit"] != UNKNOWN
        wait, min_cpu_shift = zero, zero
        if for_request:
            fill_curve(query, near, settings, curves[i])
        else:
            wait = np.float32(max(query["submit"] - near["origin"], 0.0))
            min_cpu_shift = np.float32(-100)
            weigh(query, near, settings.estimate, wait, capped, min_cpu_shift)
            estimate(near, query["limit"] if capped else np.float32(np.inf), zero)
            for b in range(len(near["edge"])):
                curves[i]["value"][b] = near["edge"][b]
        for k in range(near["count"]):
            places[0, p + k], places[1, p + k] = i, near["bin"][k]
            places[2, p + k] = k < near["results"]
        for term in range(len(units)):
            weigh(query, near, units[term], wait, capped, min_cpu_shift)
            for k in range(near["count"]):
                differences[p + k, term] = near["distance"][k]
        p += near["count"]
    return p
