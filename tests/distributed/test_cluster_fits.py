import copy
import os
import threading
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from cluster_tables import NUMBERS, assert_same_model, runs
from distributed import Client
from sklearn.base import clone

import kernreg
from kernreg import (
    DataWarning,
    GroupedRegressor,
    InputError,
    KernelRegressor,
    LinearEstimator,
    MLEEstimator,
)
from kernreg.compute.threads import run_chunks
from kernreg.distributed import fit, predict, update
from kernreg.distributed.cluster import local_cluster
from kernreg.distributed.tasks import task
from kernreg.estimators import grouped

pytestmark = pytest.mark.system

TABLE, LATER = runs(), runs(400, seed=1)
QUERIES = LATER.head(40)
CASES = {
    "mle": (MLEEstimator(), NUMBERS),
    "mle that forgets": (MLEEstimator(half_life=200), NUMBERS),
    "linear": (LinearEstimator(), NUMBERS),
    "linear that forgets": (LinearEstimator(half_life=200), NUMBERS),
    "kernel": (KernelRegressor(random_state=3, n_jobs=1), [*NUMBERS, "site"]),
    "grouped linear": (GroupedRegressor("kind", LinearEstimator()), [*NUMBERS, "kind"]),
    "grouped kernel": (
        GroupedRegressor("kind", KernelRegressor(random_state=3), n_jobs=1),
        [*NUMBERS, "site", "kind"],
    ),
}


def as_data(form, table, folder):
    if form == "dask":
        return dd.from_pandas(table, npartitions=11)
    if form == "parquet":
        table.to_parquet(folder / "runs.parquet", row_group_size=70)
        return folder / "runs.parquet"
    return table


@pytest.mark.parametrize(
    ("case", "form"),
    [(case, "dask") for case in CASES] + [("grouped linear", "parquet"), ("linear", "pandas")],
)
def test_fit_update_and_predict_equal_one_machine(client, tmp_path, case, form):
    blank, inputs = CASES[case]
    single = clone(blank).fit(TABLE[inputs], TABLE["seconds"])
    ours = clone(blank)
    data = as_data(form, TABLE, tmp_path)
    assert fit(ours, data, "seconds", features=inputs, client=client) is ours
    assert_same_model(ours, single, QUERIES)

    later = LATER.assign(kind=LATER["kind"].replace("strip", "new"))
    single.update(later[inputs], later["seconds"])
    update(ours, as_data(form, later, tmp_path), client=client)
    assert_same_model(ours, single, QUERIES)

    queries = LATER.assign(kind=LATER["kind"].replace("007", "unseen"))
    estimates = client.compute(predict(ours, as_data(form, queries, tmp_path), client=client))
    expected = pd.Series(ours.predict(queries), name="estimate")
    pd.testing.assert_series_equal(estimates.result(), expected, check_exact=True)


def test_estimates_line_up_with_their_frame(client):
    frame = dd.from_pandas(TABLE.set_axis(TABLE.index * 3), npartitions=4)
    model = fit(LinearEstimator(), frame, "seconds", ignore=["site", "kind"], client=client)
    both = client.compute(frame.assign(estimate=predict(model, frame, client=client))).result()
    np.testing.assert_array_equal(both["estimate"], model.predict(TABLE))


def test_the_fallback_learns_from_the_same_sample(client, monkeypatch):
    monkeypatch.setattr(grouped, "_FALLBACK_ROWS", 130)
    blank, inputs = CASES["grouped linear"]
    single = clone(blank).fit(TABLE[inputs], TABLE["seconds"])
    ours = fit(clone(blank), TABLE, "seconds", features=inputs, client=client)
    assert 100 < ours.fallback_.n_ <= 132
    assert_same_model(ours, single, QUERIES)


def test_a_category_stays_one_where_a_group_has_no_value(client):
    table = runs(240)[["events", "kind", "seconds"]]
    table["node"] = pd.Categorical((table["events"] % 3).where(table["kind"] == "reco"))
    blank = GroupedRegressor("kind", KernelRegressor(bandwidth=0.2, weights=[1, 1]), n_jobs=1)
    ours = fit(clone(blank), table, "seconds", client=client)
    assert all(list(model._encoding.nominal) == [False, True] for model in ours.models_.values())
    assert_same_model(ours, blank.fit(table.drop(columns="seconds"), table["seconds"]), table)


def test_a_fit_forgets_the_last_one_and_skips_rows_without_a_target(client):
    table = TABLE.assign(seconds=TABLE["seconds"].mask(TABLE.index < 350))
    model = MLEEstimator().fit(None, [1e9, 2e9])
    with pytest.warns(DataWarning, match="skipped 350 of 900 rows, which have no 'seconds'"):
        fit(model, dd.from_pandas(table, npartitions=9), "seconds", client=client)
    assert model.n_ == 550
    assert model.mean_ == pytest.approx(table["seconds"].mean(), rel=1e-12)


def test_a_task_starts_no_threads(client):
    def thread(_):
        time.sleep(0.002)
        return threading.get_ident()

    def threads_used():
        return len(set(run_chunks(thread, range(20), n_jobs=4)))

    assert threads_used() > 1
    assert client.compute(task(threads_used, name="threads")).result() == 1


def test_streaming_reads_more_than_a_worker_can_hold(tmp_path):
    limit, copies = 1e9, 80
    rng = np.random.default_rng(0)
    piece = pd.DataFrame(rng.random((250_000, 8)), columns=list("abcdefgy"))
    piece["y"] += 2 * piece["a"]
    piece.to_parquet(tmp_path / "0.parquet", compression=None, use_dictionary=False)
    for number in range(1, copies):
        os.link(tmp_path / "0.parquet", tmp_path / f"{number}.parquet")
    assert copies * piece.to_numpy().nbytes > 1.25 * limit
    single = LinearEstimator().fit(piece.drop(columns="y"), piece["y"])  # compiles for the worker

    with local_cluster(1, memory_limit=limit) as cluster, Client(cluster) as client:
        processes = client.run(os.getpid)
        model = fit(LinearEstimator(), tmp_path, "y")
        assert client.run(os.getpid) == processes
    assert model.n_ == copies * len(piece)
    np.testing.assert_allclose(model.coef_, single.coef_, rtol=1e-9)


def test_an_error_names_the_row_of_the_whole_table_and_changes_nothing(client):
    blank, inputs = CASES["grouped linear"]
    model = fit(clone(blank), TABLE, "seconds", features=inputs, client=client)
    before = copy.deepcopy(model)
    broken = TABLE.assign(load=TABLE["load"].mask(TABLE.index == 777, np.inf))
    with pytest.raises(InputError, match="'load' holds infinity") as ours:
        update(model, broken, client=client)
    with pytest.raises(InputError) as single:
        copy.deepcopy(before).partial_fit(broken[inputs], broken["seconds"])
    assert str(ours.value) == str(single.value)
    assert_same_model(model, before, QUERIES)


def test_what_cannot_be_done_is_named(client):
    for call, message in [
        (lambda: fit(kernreg.JobPredictor(), TABLE, "seconds"), "not a JobPredictor"),
        (lambda: fit(MLEEstimator(), TABLE, "seconds"), "no Dask client"),
        (lambda: fit(MLEEstimator(), TABLE, "seconds", client="local"), "distributed.Client"),
        (lambda: fit(MLEEstimator(), np.ones((3, 2)), "y", client=client), "not ndarray"),
        (lambda: fit(MLEEstimator(), TABLE, "second", client=client), "is it 'seconds'"),
        (lambda: fit(MLEEstimator(), TABLE.head(0), "seconds", client=client), "no row to learn"),
        (lambda: fit(LinearEstimator(), TABLE, "seconds", client=client), "holds categories"),
        (lambda: predict(LinearEstimator(), TABLE, client=client), "not fitted"),
        (lambda: update(MLEEstimator().fit(None, [1]), TABLE, client=client), "name of its target"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_cluster_with_another_version_is_refused(client, monkeypatch):
    monkeypatch.setattr("kernreg.distributed.cluster.__version__", "99")
    with pytest.raises(InputError, match=f"has kernreg {kernreg.__version__}; install .* 99"):
        fit(MLEEstimator(), TABLE, "seconds", client=client)
