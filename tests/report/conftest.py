import pytest
from report_reading import batch_log, runs

import kernreg


@pytest.fixture(scope="session")
def year():
    return kernreg.synthetic_jobs(12_000)


@pytest.fixture(scope="session")
def year_analysis(year):
    return kernreg.analyze(year)


@pytest.fixture(scope="session")
def year_replay(year):
    return kernreg.replay(year, method=["linear", "mle"])


@pytest.fixture(scope="session")
def log_replay():
    return kernreg.replay(batch_log(), n_jobs=1)


@pytest.fixture(scope="session")
def kernel():
    return kernreg.KernelRegressor(random_state=0, n_jobs=1).fit(*runs())
