"""A worker process is killed outright in the middle of a fit, and the result is unchanged."""

import os
import signal

import dask.dataframe as dd
import pytest
from cluster_tables import NUMBERS, assert_same_model, runs
from sklearn.base import clone

from kernreg import GroupedRegressor, KernelRegressor, LinearEstimator
from kernreg.distributed import fit

pytestmark = pytest.mark.system

TABLE = runs(700)


@pytest.mark.parametrize(
    "blank",
    [LinearEstimator(), GroupedRegressor("site", KernelRegressor(random_state=1), n_jobs=1)],
    ids=["streaming", "groups"],
)
def test_partitions_are_worked_again(client, tmp_path, blank):
    inputs = [*NUMBERS, "site"] if hasattr(blank, "by") else NUMBERS

    def deadly(partition):
        """The first reading is the survey; the second is the fit's."""
        if 400 in partition.index:
            with open(tmp_path / "readers", "a") as readers:
                print(os.getpid(), file=readers)
            if len((tmp_path / "readers").read_text().split()) == 2:
                os.kill(os.getpid(), signal.SIGKILL)
        return partition

    frame = dd.from_pandas(TABLE[[*inputs, "seconds"]], npartitions=12)
    ours = fit(
        clone(blank), frame.map_partitions(deadly, meta=frame._meta), "seconds", client=client
    )
    _, killed, successor = (tmp_path / "readers").read_text().split()[:3]
    assert killed != successor
    assert_same_model(ours, clone(blank).fit(TABLE[inputs], TABLE["seconds"]), TABLE.head(30))
