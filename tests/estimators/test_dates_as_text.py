import numpy as np
import pandas as pd
import pytest

from kernreg import GroupedRegressor, KernelRegressor, LinearEstimator, load
from kernreg.cli.app import main

DAYS = pd.date_range("2024-01-01", periods=120, freq="2D")
RUNS = pd.DataFrame({"day": DAYS.strftime("%Y-%m-%d"), "site": ["a", "b"] * 60})
SECONDS = 100.0 + 2 * np.arange(120)
LATER = ["2024-02-01", "2024-03-02T02:00:00+02:00", "2024-04-01 00:00"]


@pytest.mark.parametrize("blank", [KernelRegressor, LinearEstimator])
@pytest.mark.parametrize("dtype", ["str", object])
def test_iso_dates_are_dates_however_they_are_written_later(blank, dtype, tmp_path):
    X = RUNS[["day"]].astype(dtype).mask(RUNS.index.to_numpy()[:, None] == 60)
    blank().fit(X, SECONDS).save(tmp_path / "model")
    model = load(tmp_path / "model")
    for days in (LATER, pd.to_datetime(LATER, format="ISO8601", utc=True)):
        assert model.predict(pd.DataFrame({"day": days})) == pytest.approx([131, 161, 191], abs=1)
    with pytest.raises(ValueError, match=r"'day' must hold dates .* row 1 .* 'soon'"):
        model.predict(pd.DataFrame({"day": ["2024-02-01", "soon"]}))


def test_groups_take_them_as_dates_too():
    model = GroupedRegressor("site").fit(RUNS, SECONDS)
    assert model.predict(pd.DataFrame({"day": LATER, "site": "a"}))[1] == pytest.approx(161, abs=1)


@pytest.mark.parametrize(
    ("X", "nominal"),
    [
        (RUNS, ["day"]),
        (RUNS.astype("category"), None),
        (RUNS.replace("2024-01-03", "2024-13-45"), None),
    ],
)
def test_they_stay_categories_if_asked_or_if_one_is_no_date(X, nominal):
    model = KernelRegressor(bandwidth=0.1, weights=[1, 1], nominal=nominal).fit(X, SECONDS)
    assert model.explain(X.head(1), k=1)["day"].tolist() == ["2024-01-01"]


@pytest.mark.parametrize(("option", "as_dates"), [("", True), ("--text day", False)])
@pytest.mark.filterwarnings("ignore")
def test_the_command_line_reads_them_for_fit_update_and_predict(
    option, as_dates, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    RUNS.assign(y=SECONDS).to_csv("runs.csv", index=False)
    pd.DataFrame({"day": LATER, "site": "a"}).to_csv("new.csv", index=False)
    lines = (
        f"fit runs.csv --target y -o m {option}",
        "update m runs.csv",
        "predict m new.csv -o o.csv",
    )
    for line in lines:
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        assert not stop.value.code
    estimates = pd.read_csv("o.csv").iloc[:, -1].tolist()
    assert (estimates == pytest.approx([131, 161, 191], abs=1)) == as_dates
