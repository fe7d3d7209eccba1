"""`JobPredictor` on a million LHCb jobs, beside LightGBM fitted to the same three targets."""

import copy
import json
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import kernreg
from benchmarks.harness import best_of, duration, markdown_table, times
from kernreg.formats.writing import write_chunks
from kernreg.jobs.resources import RESOURCES

MILLION, CALLS = 1_000_000, 200
LABELS = ["job_type", "production", "version", "event_type"]
NUMBERS = ["cpus", "events", "file_size", "event_size", "luminosity", "multiplicity"]
KINDS = {
    "reconstruction": "reconstruction",
    "simulation": "simulation",
    "curved": "reconstruction with curved effects",
}
each_kind = pytest.mark.parametrize("kind", ["reconstruction", "simulation"])


@cache
def jobs_of(kind):
    """A million jobs and 1% more."""
    if kind != "curved":
        return kernreg.synthetic_jobs(MILLION * 101 // 100, job_type=kind)
    jobs = jobs_of("reconstruction").copy()
    size, events = (jobs[name] / jobs[name].mean() - 1 for name in ("file_size", "event_size"))
    for name in (*RESOURCES, "cpu_time"):
        jobs[name] *= 1 + 0.2 * np.sin(15 * size) * np.cos(25 * events)
    return jobs


@cache
def fitted(kind, method="linear", rows=MILLION):
    return kernreg.JobPredictor(method).observe(jobs_of(kind)[:rows])


def features(jobs, like):
    labels = {
        name: jobs[name].astype(like[name].astype("category").dtype)
        for name in LABELS
        if name in jobs
    }
    return jobs.filter(NUMBERS).assign(**labels)


def rmse(later, estimates):
    completed = later["state"] == "completed"
    return float(np.sqrt(np.mean((later["time_per_event"] - estimates)[completed] ** 2)))


@each_kind
def test_lightgbm(benchmark, kind):
    from lightgbm import LGBMRegressor

    def fit():
        jobs = jobs_of(kind)[:MILLION].query("state == 'completed'")
        X = features(jobs, jobs)
        return [LGBMRegressor(verbose=-1).fit(X, jobs[target]) for target in RESOURCES]

    jobs_of(kind)
    best_of(benchmark, fit, rounds=1, warm=False)


@pytest.mark.parametrize(
    "method, kind",
    [("linear", "reconstruction"), ("linear", "simulation"), *(("kernel", kind) for kind in KINDS)],
)
def test_observe(benchmark, method, kind):
    jobs, later = jobs_of(kind)[:MILLION], jobs_of(kind)[MILLION:]
    fitted(kind, method, 1000)
    rounds = 2 if method == "linear" else 1
    model = best_of(benchmark, lambda: kernreg.JobPredictor(method).observe(jobs), rounds, False)
    if kind == "curved":
        errors = [
            rmse(later, m.predict(later)["time_per_event_estimate"]) for m in (model, fitted(kind))
        ]
        benchmark.extra_info["rmse"] = errors[0] / errors[1]


@each_kind
def test_more(benchmark, kind):
    model, later = fitted(kind), jobs_of(kind)[MILLION:]
    copies = [copy.copy(model) for _ in range(3)]
    best_of(benchmark, lambda: copies.pop().observe(later), rounds=3, warm=False)


@each_kind
@pytest.mark.parametrize("method", ["linear", "history"])
def test_predict(benchmark, method, kind):
    model = fitted(kind) if method == "linear" else fitted(kind, method, 5000)
    job = jobs_of(kind).filter(LABELS + NUMBERS).iloc[-1].to_dict()
    best_of(benchmark, lambda: [model.predict(job) for _ in range(CALLS)], rounds=10)


@each_kind
def test_observe_one(benchmark, kind):
    model = copy.copy(fitted(kind))
    jobs = iter(jobs_of(kind)[MILLION : MILLION + 4 * CALLS].to_dict("records"))
    best_of(benchmark, lambda: [model.observe(next(jobs)) for _ in range(CALLS)], rounds=3)


_FIT = """
import json, sys
from benchmarks.regression.fit_alone import peak_bytes
from kernreg.cli.app import main
try:
    main()
finally:
    print(json.dumps(peak_bytes()))
"""


@pytest.mark.parametrize("millions", [1, 10])
def test_command(benchmark, millions, request, tmp_path):
    path = request.config.cache.mkdir("productions") / f"{millions}.parquet"
    if not path.exists():
        total = millions * MILLION
        write_chunks(kernreg.synthetic_jobs(total, chunk_size=100_000), path, total)
    command = [sys.executable, "-c", _FIT, "fit", path, "-o", tmp_path / "model"]
    output = best_of(benchmark, lambda: subprocess.check_output(command), rounds=1, warm=False)
    benchmark.extra_info["peak"] = json.loads(output.splitlines()[-1])


def table(results):
    def row(work, kind, ours, peer, theirs, calls=1):
        ours, theirs = (results.seconds(name) / calls for name in (ours, theirs))
        return [work, KINDS[kind], duration(ours), peer, duration(theirs), times(ours / theirs)]

    def beside_lightgbm(work, kind, test):
        peer = f"test_lightgbm[{'simulation' if kind == 'simulation' else 'reconstruction'}]"
        return row(work, kind, test, "LightGBM's fit", peer)

    two = list(KINDS)[:2]
    rows = [
        *(beside_lightgbm("`observe`, linear", k, f"test_observe[linear-{k}]") for k in two),
        *(beside_lightgbm("`observe`, kernel", k, f"test_observe[kernel-{k}]") for k in KINDS),
        *(beside_lightgbm("a further 1%, linear", k, f"test_more[{k}]") for k in two),
    ]
    for kind in two:
        linear, history = (f"test_predict[{method}-{kind}]" for method in ("linear", "history"))
        rows.append(row("`predict` one job, linear", kind, linear, "`history`", history, CALLS))
        rows.append(
            row("`observe` one job", kind, f"test_observe_one[{kind}]", "`predict`", linear, CALLS)
        )
    curved = results.info("test_observe[kernel-curved]")["rmse"]
    one, ten = (f"test_command[{millions}]" for millions in (1, 10))
    return (
        "A million synthetic jobs with three targets, from a data frame. LightGBM has its defaults "
        "and the columns known at submission; `observe` also forecasts each job and calibrates.\n\n"
        + markdown_table(["work", "jobs", "kernreg", "peer", "its time", "ratio"], rows)
        + "\n\nThe kernel is in use only where it helps. With curved effects its RMSE on the next "
        f"10,000 jobs is {curved:.2f} of `linear`'s.\n\n"
        f"`kernreg fit` on Parquet, start-up included, takes {duration(results.seconds(one))} for "
        f"a million jobs of reconstruction, and {duration(results.seconds(ten))} "
        f"({times(results.seconds(ten) / results.seconds(one))}) for ten million, at a peak of "
        f"{results.info(ten)['peak'] / 1e9:.2f} GB."
    )
