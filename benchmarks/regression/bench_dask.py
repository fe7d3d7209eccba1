"""Two one-thread Dask workers beside our own two threads."""

import os
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.base import clone

from benchmarks.harness import best_of, duration, markdown_table, times
from benchmarks.regression.workloads import NOMINAL, lhcb_like_table
from kernreg import GroupedRegressor, KernelRegressor, LinearEstimator
from kernreg.distributed import fit, predict
from kernreg.distributed.cluster import local_cluster

ROWS, GROUPS, FILE_ROWS = 1_000_000, 10, 250_000
STREAMED_FILES, WORKERS, WORKER_BYTES = 192, 2, 2e9
NUMBERS = [f"x{p}" for p in range(6)]
KERNEL = KernelRegressor(random_state=0, n_jobs=WORKERS)
GROUPED = GroupedRegressor("production", KERNEL, n_jobs=WORKERS)
PLACES = ["single", "dask"]


def synthetic(rows, seed):
    X, y = lhcb_like_table(rows, seed)
    frame = pd.DataFrame(X, columns=[f"x{p}" for p in range(X.shape[1])])
    frame = frame.astype({f"x{p}": "str" for p in NOMINAL})
    return frame.assign(production=np.random.default_rng(seed).integers(GROUPS, size=rows), y=y)


def stored(frame, folder):
    frame.to_parquet(folder / "table.parquet", row_group_size=FILE_ROWS)
    return folder / "table.parquet"


@pytest.fixture(scope="module")
def workload():
    return synthetic(ROWS, seed=0)


@pytest.fixture(scope="module")
def client(workload):
    """Started and warmed up: every process has imported and loaded the kernels."""
    sample = workload.drop(columns="production").head(12_000)
    with local_cluster(WORKERS, memory_limit=WORKER_BYTES) as cluster, Client(cluster) as client:
        model = clone(KERNEL).fit(sample.drop(columns="y"), sample["y"])
        LinearEstimator().fit(sample[NUMBERS], sample["y"])
        fit(clone(GROUPED), workload.head(1000), "y")
        fit(LinearEstimator(), sample, "y", features=NUMBERS)
        predict(model, dd.from_pandas(sample, npartitions=4)).compute()
        model.predict(sample)
        yield client


@pytest.fixture(scope="module")
def answers():
    """What the single machine found, which Dask must find too."""
    return {}


def agree(answers, name, values):
    np.testing.assert_allclose(values, answers.setdefault(name, values), rtol=1e-9)


@pytest.mark.parametrize("place", PLACES)
def test_streaming(benchmark, place, client, workload, answers, tmp_path):
    piece = workload[[*NUMBERS, "y"]].head(FILE_ROWS)
    files = [tmp_path / f"{number}.parquet" for number in range(STREAMED_FILES)]
    piece.to_parquet(files[0])
    for file in files[1:]:
        os.link(files[0], file)

    def file_by_file():
        model = LinearEstimator()
        for frame in map(pd.read_parquet, files):
            model.partial_fit(frame[NUMBERS], frame["y"])
        return model

    run = file_by_file if place == "single" else lambda: fit(LinearEstimator(), tmp_path, "y")
    model = best_of(benchmark, run, rounds=2, warm=False)
    agree(answers, "streaming", model.coef_)
    benchmark.extra_info.update(rows=model.n_, bytes=piece.to_numpy().nbytes * STREAMED_FILES)


@pytest.mark.parametrize("place", PLACES)
def test_grouped(benchmark, place, client, workload, answers, tmp_path):
    X, y, path = workload.drop(columns="y"), workload["y"], stored(workload, tmp_path)

    def run():
        return clone(GROUPED).fit(X, y) if place == "single" else fit(clone(GROUPED), path, "y")

    model = answers["model"] = best_of(benchmark, run, rounds=1, warm=False)
    agree(answers, "grouped", [group.weights_ for group in model.models_.values()])
    benchmark.extra_info.update(rows=model.n_, bytes=len(pickle.dumps(model)))


@pytest.mark.parametrize("place", PLACES)
def test_prediction(benchmark, place, client, workload, answers, tmp_path):
    model = answers.get("model") or clone(GROUPED).fit(workload.drop(columns="y"), workload["y"])
    queries = synthetic(ROWS, seed=1)
    path, saved = stored(queries, tmp_path), pickle.dumps(model)

    def run():
        loaded = pickle.loads(saved)  # with no index yet, as on a worker
        return loaded.predict(queries) if place == "single" else predict(loaded, path).compute()

    agree(answers, "prediction", best_of(benchmark, run, rounds=1, warm=False))
    benchmark.extra_info.update(rows=len(queries))


def table(results):
    titles = {
        "grouped": f"Kernel fit, {GROUPS} groups",
        "prediction": "Prediction by the grouped model",
        "streaming": "Linear fit from Parquet",
    }
    measured = []
    for name, title in titles.items():
        single, ours = (results.seconds(f"test_{name}[{place}]") for place in PLACES)
        rows = results.info(f"test_{name}[dask]")["rows"]
        measured.append(
            [title, f"{rows:,}", duration(single), duration(ours), times(ours / single)]
        )
    streamed, model = (results.info(f"test_{name}[dask]") for name in ("streaming", "grouped"))
    header = ["Work", "Rows", "One machine", "Two workers", "Dask's time / one machine's"]
    return f"""\
Two one-thread worker processes of {WORKER_BYTES / 1e9:g} GB each, as `--scheduler local` starts
them and with start-up excluded, against two threads in one process, on synthetic data.
Results agree to a relative 1e-9. For groups and prediction, Dask also reads its table from
Parquet, while the threads have it in memory. The linear fit reads {streamed["bytes"] / 1e9:.1f} GB
of numbers, as {STREAMED_FILES} links to one cached file; one machine takes them in turn with
`pandas.read_parquet` and `partial_fit`.

{markdown_table(header, measured)}

A kernel model keeps its rows, here {model["bytes"] / model["rows"]:.0f} bytes each.
A streaming model does not grow with its rows.
"""
