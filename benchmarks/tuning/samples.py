"""Samples of a log's jobs with their neighbours, as the kernels see them."""

from typing import NamedTuple

import numba
import numpy as np

from kernreg.compute.history.curves import fill_curve
from kernreg.compute.history.estimates import estimate
from kernreg.compute.history.layout import CAPACITY, CURVE, NEIGHBOURS, Weights
from kernreg.compute.history.neighbours import gather, weigh

TERMS = Weights._fields[:-3]  # those that the distance is linear in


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
    follow = {name: getattr(weights, name) for name in Weights._fields[len(TERMS) :]}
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
    scratch, p = np.zeros(1, NEIGHBOURS), 0
    for i in range(len(queries)):
        query, near = queries[i], scratch[0]
        gather(query, query["submit"], jobs, near)
        if near["results"] == 0:
            continue
        if for_request:
            fill_curve(query, near, settings, curves[i])
        else:
            weigh(query, near, settings.estimate, for_request)
            estimate(near, query["limit"], np.float32(0))
            for b in range(len(near["edge"])):
                curves[i]["value"][b] = near["edge"][b]
        for k in range(near["count"]):
            places[0, p + k], places[1, p + k] = i, near["bin"][k]
            places[2, p + k] = k < near["results"]
        for term in range(len(units)):
            weigh(query, near, units[term], for_request)
            for k in range(near["count"]):
                differences[p + k, term] = near["distance"][k]
        p += near["count"]
    return p
