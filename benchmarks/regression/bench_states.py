"""The experiment of Volodya, Ghatpande and Nakazato, on the states from record_states.py."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, markdown_table
from benchmarks.record_states import STATES_TABLE
from kernreg import KernelRegressor
from kernreg.machines.state import MACHINE_COLUMNS

FIGURE = Path(__file__).parents[2] / "docs" / "states.png"
SIZES = (50, 100, 130, 180, 230)
QUERIES = 50
EDGES = (0.10, 0.05, 0.03, 0.01)
KERNELS = ("exponential_quadratic", "hyperbola_quadratic", "uniform", "linear_fraction")
AS_IN_THE_PAPER = {
    "criterion": "stepss",
    "leave_out": "row",
    "trend": False,
    "log_target": False,
    "log_features": False,
    "tol": 0,
}
CURVES = {**{kernel: {**AS_IN_THE_PAPER, "kernel": kernel} for kernel in KERNELS}, "defaults": {}}
AT_THE_EDGES = {
    "exponential_quadratic": AS_IN_THE_PAPER,
    "the same with a trend": {**AS_IN_THE_PAPER, "trend": True},
    "defaults": {},
}
PAPERS_TABLE_3 = {
    "lower": (16.70, 19.25, 23.26, 36.00),
    "centre": (4.64, 4.45, 4.78, 5.28),
    "upper": (3.80, 4.66, 6.32, 8.25),
}


@pytest.fixture(scope="module")
def states():
    """The features that vary and the run times, shuffled: the first 50 are the queries."""
    runs = pd.read_csv(STATES_TABLE)
    runs = runs.iloc[np.random.default_rng(0).permutation(len(runs))].reset_index(drop=True)
    return runs[[name for name in MACHINE_COLUMNS if runs[name].nunique() > 1]], runs["runtime"]


def fit_and_score(states, settings, training, queries):
    """The model, and its error on each query in percent."""
    features, runtime = states
    model = KernelRegressor(**settings, random_state=0)
    model.fit(features.iloc[training], runtime.iloc[training])
    actual = runtime.iloc[queries].to_numpy()
    return model, 100 * np.abs(model.predict(features.iloc[queries]) - actual) / actual


@pytest.mark.parametrize("curve", CURVES)
def test_learning_curve(benchmark, states, curve):
    def measure():
        queries = np.arange(QUERIES)
        return [
            fit_and_score(states, CURVES[curve], QUERIES + np.arange(n), queries) for n in SIZES
        ]

    fits = best_of(benchmark, measure, rounds=1, warm=False)
    benchmark.extra_info.update(
        features=list(states[0].columns),
        errors=[errors.mean() for _, errors in fits],
        bandwidths=[float(model.bandwidth_) for model, _ in fits],
        weights=[model.weights_.tolist() for model, _ in fits],
    )


@pytest.mark.parametrize("method", AT_THE_EDGES)
def test_boundaries(benchmark, states, method):
    load = states[0]["load"].to_numpy()
    rows = np.arange(len(load))

    def hold_out_each_state_once():
        errors = []
        for first in range(0, len(rows), QUERIES):
            queries = rows[first : first + QUERIES]
            training = np.roll(rows, -first)[QUERIES:]
            errors.append(fit_and_score(states, AT_THE_EDGES[method], training, queries)[1])
        return np.concatenate(errors)

    errors = best_of(benchmark, hold_out_each_state_once, rounds=1, warm=False)
    position = (load - load.min()) / np.ptp(load)
    zones = {
        "lower": [position <= edge for edge in EDGES],
        "centre": [(edge < position) & (position < 1 - edge) for edge in EDGES],
        "upper": [position >= 1 - edge for edge in EDGES],
    }
    benchmark.extra_info.update(
        errors={zone: [errors[mask].mean() for mask in masks] for zone, masks in zones.items()},
        counts={zone: [int(mask.sum()) for mask in masks] for zone, masks in zones.items()},
    )


def draw(curves):
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for (name, curve), marker in zip(curves.items(), "os^vD", strict=True):
        label = "our defaults" if name == "defaults" else f"{name.replace('_', ' ')}, STEPSS"
        colour = "black" if name == "defaults" else None
        axes.plot(SIZES, curve["errors"], marker=marker, color=colour, label=label)
    axes.axhline(6, color="grey", linestyle=":", label="the paper's best (6%)")
    axes.set(xlabel="training states", ylabel="mean error of 50 queries (%)", yscale="log")
    axes.set_xticks(SIZES)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 4, 5, 7)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    figure.legend(loc="outside right center", frameon=False, fontsize="small")
    figure.savefig(FIGURE, dpi=100, metadata={"Software": None})


def figure_1(curves):
    rows = [[name, *(f"{e:.1f}%" for e in curve["errors"])] for name, curve in curves.items()]
    best, *_, worst = sorted(KERNELS, key=lambda kernel: curves[kernel]["errors"][-1])
    return (
        f"![Mean error by number of training states]({FIGURE.name})\n\n"
        + markdown_table(["mean error (figure 1)", *(f"n = {n}" for n in SIZES)], rows)
        + f"\n\nAt n = 230 the best kernel is {best} and the worst {worst}. In the paper they "
        "are exponential_quadratic (6%) and uniform (near 200%)."
    )


def table_2(curves):
    rows = []
    for name in ("exponential_quadratic", "defaults"):
        curve = curves[name]
        rows.append([name, "bandwidth", *(f"{h:.3g}" for h in curve["bandwidths"])])
        for column, feature in enumerate(curve["features"]):
            rows.append(["", feature, *(f"{w[column]:.2g}" for w in curve["weights"])])
    return (
        markdown_table(["optimum (table 2)", "", *(f"n = {n}" for n in SIZES)], rows)
        + "\n\nWeights are scaled so that the largest is 1. The paper's bandwidths are 0.011 to "
        "0.021, and its largest weights are on load and cache size."
    )


def table_3(edges):
    counts = edges["defaults"]["counts"]
    rows = []
    for name, errors in {
        **{n: e["errors"] for n, e in edges.items()},
        "the paper": PAPERS_TABLE_3,
    }.items():
        for zone, means in errors.items():
            rows.append([name if zone == "lower" else "", zone, *(f"{e:.1f}%" for e in means)])
    rows += [["our states" if zone == "lower" else "", zone, *counts[zone]] for zone in counts]
    widths = [f"{edge:.0%}" for edge in EDGES]
    return "\n\n".join(
        [
            "Few of 50 queries lie at the ends of the load range, so for table 3 every state is "
            "held out once, 50 at a time, with 230 to train on.",
            markdown_table(["error by load (table 3)", "", *(f"outer {w}" for w in widths)], rows),
        ]
    )


def table(results):
    curves = {name: results.info(f"test_learning_curve[{name}]") for name in CURVES}
    edges = {name: results.info(f"test_boundaries[{name}]") for name in AT_THE_EDGES}
    draw(curves)
    method = (
        "280 runs of a small application on one machine, measured by "
        "`python -m benchmarks.record_states`; 50 are held out at random. Only "
        f"{', '.join(curves['defaults']['features'])} vary. The four kernels follow the paper "
        "(STEPSS, no trend, no logarithms); `defaults` is `KernelRegressor()`."
    )
    return "\n\n".join([method, figure_1(curves), table_2(curves), table_3(edges)])
