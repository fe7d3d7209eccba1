"""Each plot holds the numbers that it claims to."""

import numpy as np
import pandas as pd
import pytest
from report_reading import HOSTILE, batch_log, runs

import kernreg
from kernreg import InputError, report
from kernreg.report.page import png

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def bars(axes):
    names = [label.get_text() for label in axes.get_yticklabels()]
    return [dict(zip(names, each.datavalues, strict=True)) for each in axes.containers]


def line(axes, label):
    return next(each for each in axes.lines if each.get_label().startswith(label))


def test_a_kernel_is_shown_with_each_row_really_left_out():
    X, y = runs(25)
    # The extremes come twice, so that leaving a row out does not change the ranges.
    X.iloc[:4] = [[0, 0.5], [0, 0.6], [10, 0.4], [10, 0.3]]
    options = {"bandwidth": 0.1, "weights": [1, 0], "tol": 0, "n_jobs": 1}
    model = kernreg.KernelRegressor(**options).fit(X, y)
    expected = [
        (y[i], kernreg.KernelRegressor(**options).fit(X.drop(i), y.drop(i)).predict(X.loc[[i]])[0])
        for i in X.index
    ]
    for examples in ((), (X, y), (X[::-1], y[::-1])):
        dots = report.plot_predictions(model, *examples).axes[0].collections[0].get_offsets()
        np.testing.assert_allclose(sorted(dots.tolist()), sorted(expected), rtol=1e-5)


def test_other_rows_are_predicted(kernel):
    X, y = runs(9)
    axes = report.plot_predictions(kernel, X, y).axes[0]
    np.testing.assert_allclose(axes.collections[0].get_offsets(), np.c_[y, kernel.predict(X)])
    assert (axes.get_xlabel(), axes.get_ylabel()) == (
        "Actual run time (s)",
        "Predicted run time (s)",
    )


def test_every_scored_job_is_in_a_cell(year_replay):
    mesh = report.plot_predictions(year_replay).axes[0].collections[0]
    assert mesh.get_array().sum() == year_replay.scores["jobs"]


def test_weights_and_search(kernel):
    (shown,) = bars(report.plot_weights(kernel).axes[0])
    assert shown == pytest.approx(dict(zip(["size", "noise"], kernel.weights_, strict=True)))
    course = report.plot_search(kernel).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(course, 100 * kernel.history_ / kernel.history_[0])


def test_a_predictor_and_a_replay_of_one_log_have_the_same_weights(log_replay):
    predictor = kernreg.JobPredictor(cap=True, n_jobs=1).observe(batch_log())
    ours, theirs = (bars(report.plot_weights(each).axes[0]) for each in (predictor, log_replay))
    assert ours[0] == pytest.approx(theirs[0])
    assert {*ours[0]} == {"user", "cpus", "requested_time"}


def test_theta_before_and_after_dropping():
    model = kernreg.LinearEstimator().fit(*runs())
    before, after = bars(report.plot_theta(model).axes[0])
    assert list(before.values()) == pytest.approx(model.full_theta_)
    assert after == pytest.approx({"size": model.theta_[0], "noise": 0})


def test_memory_is_drawn_in_the_unit_that_its_axis_names(year, year_analysis):
    axes = report.plot_distribution(year_analysis, "memory").axes[0]
    counts, edges, _ = axes.patches[0].get_data()
    memory = year.loc[year["state"] == "completed", "memory"] / 2**30
    assert axes.get_xlabel().endswith("(GiB)")
    np.testing.assert_allclose(counts, np.histogram(memory, edges)[0], atol=1)
    centres, expected = line(axes, "Gaussian").get_data()
    assert centres[expected.argmax()] == pytest.approx(memory.mean(), abs=edges[1] - edges[0])


@pytest.mark.parametrize("rows", [400, 50_000])
def test_the_histogram_of_an_mle_is_that_of_its_rows_even_below_zero(rows):
    y = np.random.default_rng(0).normal(-3, 5, rows)
    axes = report.plot_distribution(kernreg.MLEEstimator().fit(None, y)).axes[0]
    counts, edges, _ = axes.patches[0].get_data()
    np.testing.assert_allclose(counts, np.histogram(y, edges)[0], rtol=0.08, atol=rows / 300)
    assert axes.get_xlabel() == "target (the table's unit)"


def test_accumulated_error_has_each_method_and_the_drift(year, year_replay):
    axes = report.plot_accumulated_error(year_replay).axes[0]
    for name, run in year_replay.methods.items():
        assert line(axes, name).get_xydata()[-1].tolist() == [len(year), run.accumulated_error[-1]]
    assert line(axes, "drift").get_xdata()[0] == pytest.approx(0.95 * len(year), rel=0.01)


def test_the_step_by_run_lies_at_the_drift_mark(year_analysis, year_replay):
    for result in (year_analysis, year_replay):
        axes = report.plot_by_run(result).axes[0]
        medians, mark = line(axes, "median").get_ydata(), line(axes, "drift").get_xdata()[0]
        assert medians[mark + 1 :].min() > 1.15 * np.median(medians[:mark])
        assert medians[mark - 2] < medians[mark + 1 :].min()
        assert axes.get_ylabel() == "Time per event (HS06 s)"


def test_job_types_are_not_mixed_by_run():
    jobs = kernreg.synthetic_jobs(24_000, job_type=["reconstruction", "stripping"])
    result = kernreg.replay(jobs, method="mle")
    for name, members in jobs[jobs["state"] == "completed"].groupby("job_type"):
        axes = report.plot_by_run(result, group=name).axes[0]
        medians = members.groupby("run")["time_per_event"].median()
        np.testing.assert_allclose(line(axes, "median").get_ydata(), medians)
        marks = [each for each in axes.lines if each.get_linestyle() == "--"]
        assert len(marks) == sum(name in shift.group for shift in result.methods["mle"].drift) > 0


def test_the_risk_curve_is_in_the_units_of_its_axes(log_replay):
    axes, curve = report.plot_risk_curve(log_replay).axes[0], log_replay.risk_curve()
    # A logarithmic axis holds seconds, and each of its ticks has a unit.
    size = {"(h)": 3600, "(min)": 60, "scale)": 1}[axes.get_ylabel().split()[-1]]
    expected = np.c_[100 * curve["killed"], curve["reserved"] / size]
    np.testing.assert_allclose(line(axes, "kernreg").get_xydata(), expected)
    assert line(axes, "users").get_xydata().tolist() == [[0, 36000 / size]]


def test_the_share_killed_is_in_percent(year_replay):
    axes = report.plot_risk_curve(year_replay).axes[0]
    killed = line(axes, "kernreg").get_xdata()
    np.testing.assert_allclose(killed, 100 * year_replay.risk_curve()["killed"])
    assert 10 < killed.max() < axes.get_xlim()[1]


def test_the_ticks_of_a_log_axis_say_what_they_mark():
    model = kernreg.MLEEstimator().fit(None, np.geomspace(5, 50_000, 100))
    model.notes = {"target": "runtime"}
    axes = report.plot_distribution(model).axes[0]
    ticks = {tick.get_text(): tick.get_position()[0] for tick in axes.get_xticklabels()}
    assert ticks == {
        "10\xa0s": 10,
        "1\xa0min": 60,
        "10\xa0min": 600,
        "1\xa0h": 3600,
        "10\xa0h": 36000,
    }


def test_over_requests_are_core_hours_by_user(log_replay):
    jobs = batch_log()
    unused = ((36000 - jobs["runtime"]) * jobs["cpus"] / 3600).groupby(jobs["user"]).sum()
    shown, used = bars(report.plot_over_requests(log_replay).axes[0])
    assert list(shown) == ["eve", "dee", "cy", "bob", "ann"]
    assert shown == pytest.approx(unused.to_dict())
    assert shown["eve"] + used["eve"] == pytest.approx(120 * 10 * 5)


def test_over_requested_memory_counts_for_as_long_as_it_is_held():
    jobs = batch_log().assign(memory=2.0**30, requested_memory=3 * 2.0**30)
    axes = report.plot_over_requests(kernreg.replay(jobs, "memory")).axes[0]
    hours = jobs.groupby("user")["runtime"].sum() / 3600
    assert bars(axes)[0] == pytest.approx((2 * hours).to_dict())
    assert axes.get_xlabel().endswith("(GiB-hours)")


def test_names_are_never_maths_and_never_empty_boxes():
    X = pd.DataFrame(np.random.default_rng(0).uniform(size=(30, 5)), columns=HOSTILE)
    model = kernreg.LinearEstimator().fit(X, X.sum(axis=1).rename("$\\cost{$ 円"))
    for figure in (report.plot_theta(model), report.plot_predictions(model, X, X["w" * 5000])):
        assert png(figure, 40).startswith(b"\x89PNG")
    names = {*bars(report.plot_theta(model).axes[0])[0]}
    assert {"$\\bad{ & $5", "_a\\u202eb", "\\u7528\\u6237\\x1b[31m"} <= names
    assert max(map(len, names)) <= 36


def test_synthetic_plots_say_so(year_analysis, year_replay, log_replay):
    for plot in (report.plot_distribution, report.plot_by_run, report.plot_theta):
        assert plot(year_analysis).get_suptitle().endswith("(synthetic data)")
    assert "synthetic" in report.plot_accumulated_error(year_replay).get_suptitle()
    assert "synthetic" not in report.plot_accumulated_error(log_replay).get_suptitle()


def test_what_cannot_be_drawn_is_explained(year_analysis, year_replay, log_replay):
    linear = kernreg.LinearEstimator().fit(*runs())
    for call, message in [
        (lambda: report.plot_weights(year_analysis), "KernelRegressor.*got Analysis"),
        (lambda: report.plot_weights(kernreg.KernelRegressor()), "not fitted"),
        (lambda: report.plot_weights(kernreg.JobPredictor()), "call observe"),
        (lambda: report.plot_weights(year_replay), "no feature weights"),
        (lambda: report.plot_distribution(year_analysis, "disk"), "only time_per_event and memory"),
        (lambda: report.plot_distribution(year_analysis, group="x"), "year=2012"),
        (lambda: report.plot_by_run(log_replay), "run numbers"),
        (lambda: report.plot_over_requests(year_replay), "who asked"),
        (lambda: report.plot_predictions(linear), "give X and y"),
        (lambda: report.plot_predictions(linear, runs()[0]), "without y"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
