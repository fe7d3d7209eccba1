"""What the pages say, and that they say it safely."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from report_reading import HOSTILE, ReadPage, batch_log, page_of, runs

import kernreg
from kernreg.common.display import compared, percent
from kernreg.jobs.methods.choice import METHODS
from kernreg.jobs.schema import quantity_of
from kernreg.report import write_report

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

HARMLESS_TAGS = {
    *("html", "head", "meta", "title", "style", "body", "main", "section", "footer", "div"),
    *("h1", "h2", "h3", "p", "ul", "li", "figure", "figcaption", "img"),
    *("table", "thead", "tbody", "tr", "th", "td"),
}


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are made, and not turned into pixels, which takes most of a page's time."""
    monkeypatch.setattr("kernreg.report.page.png", lambda figure: b"")


@pytest.mark.system
def test_a_replay_of_a_batch_log(log_replay, tmp_path):
    page, scores = page_of(log_replay, tmp_path), log_replay.scores
    assert page.conclusion.startswith("Replay Replay Verdict: apply the requests for run time")
    assert f"reserved {1 - scores['core_hours_vs_users']:.0%} (± " in page.conclusion
    assert "Over 480 jobs from 2024-01-06 to 2024-01-25" in page.conclusion
    assert f"hold {percent(scores['work_killed'])} (± " in page.conclusion
    assert log_replay.policy_in_words in page.conclusion
    assert page.row("Of jobs under 1 h")[1] == percent(scores["killed_short"])
    assert "3 of the 5 users: eve, dee and cy" in page.conclusion
    assert page.row("eve")[1:3] == ["120", "6,000"]
    for title in ("by risk", "over-requests", "Accumulated", "against actual", "weights"):
        assert page.shows(title)
    assert "ynthetic" not in page.text
    assert page.tags <= HARMLESS_TAGS
    assert all(image["src"].startswith("data:image/png;base64,") for image in page.images)
    assert "url(" not in page.source and "://" not in page.source


@pytest.mark.usefixtures("undrawn")
def test_a_replay_claims_less_waiting_only_from_a_queue_like_the_logs(tmp_path):
    jobs = batch_log(jobs=300).assign(cpus=[1, 8, 3] * 100)
    jobs["submit"] = jobs["submit"].min() + (jobs["submit"] - jobs["submit"].min()) * 0.33
    result = kernreg.replay(jobs, processors=8)
    waits = [result.queue.scores["in_order"][name]["wait"] for name in ("plan", "users")]
    page = page_of(result, tmp_path)
    assert "wait" not in page.conclusion and "says little about its queue" in page.text
    assert page.shows("simulated queue of 8") and page.row("true run times")
    like = replace(result.queue, recorded_wait=1.5 * waits[1])
    for share, claimed in ((0.5, True), (0.9, False)):
        like.scores["in_order"]["plan"]["wait"] = share * waits[1]
        conclusion = page_of(replace(result, queue=like), tmp_path).conclusion
        assert (f"mean wait would have been {1 - share:.0%} less" in conclusion) == claimed


@pytest.mark.parametrize("method", METHODS[1:])
def test_every_method_has_both_pages(method, tmp_path, undrawn):
    jobs = batch_log(jobs=120).assign(name="fold", file_size=np.arange(120) % 7 + 1.0)
    jobs["memory"] = 2**20 * (50 + jobs["file_size"])
    result = kernreg.replay(jobs, "memory", method)
    assert f"killed {percent(result.scores['killed'])} (±" in page_of(result, tmp_path).conclusion
    if method == "workflow":
        page = ReadPage(tmp_path / "page.html")
        shares = [percent(result.scores[key]) for key in ("quality", "failed")]
        assert page.row("kernreg workflow")[1:] == shares
        assert page.row("file_size")[1].startswith("+")
    model = kernreg.JobPredictor(method, ["runtime"]).observe(jobs)
    page = page_of(model, tmp_path, compare="user")
    assert model.summary()["policy"] in page.conclusion and page.shows("over expected, by user")


def test_sites_whose_benchmark_is_wrong_stand_out(tmp_path, undrawn):
    jobs = kernreg.synthetic_jobs(8000, job_type="simulation")
    for result in (kernreg.analyze(jobs, [], targets="time_per_event"), kernreg.replay(jobs)):
        page = page_of(result, tmp_path)
        sites = {row[0]: row[1:] for row in page.rows if row[0].startswith("SITE.")}
        assert {site for site, row in sites.items() if "yes" in row} == {
            f"SITE.0{n}" for n in range(1, 5)
        }
        assert "SITE.03 (1." in page.conclusion


@pytest.mark.usefixtures("undrawn")
def test_a_replay_of_a_production(year_replay, tmp_path):
    page, (drift, *_) = page_of(year_replay, tmp_path), year_replay.methods["linear"].drift
    assert "The linear method has the smallest RMSE" in page.conclusion
    assert f"{drift.after / drift.before - 1:+.0%} from job {drift.job_id} on" in page.conclusion
    assert "Synthetic data" in page.conclusion
    assert all("(synthetic data)" in image["alt"] for image in page.images)
    assert page.shows("by run") and not page.shows("over-requests")
    assert page.row("kernreg mle")[2] == (f"{year_replay.methods['mle'].scores['rmse']:.3g} HS06 s")


@pytest.mark.usefixtures("undrawn")
def test_an_analysis(year, year_analysis, tmp_path):
    page = page_of(year_analysis, tmp_path)
    median = year.loc[year["state"] == "completed", "time_per_event"].median()
    assert f"The median time per event is {median:.3g} HS06 s" in page.conclusion
    assert "Synthetic data" in page.conclusion
    theta = year_analysis.groups[0].targets["time_per_event"].theta
    for feature, before, after in zip(theta.features, theta.before, theta.after, strict=True):
        kept = "dropped" if after is None else f"{after:.3g}"
        assert page.row(feature)[1:3] == [f"{before:.3g}", kept]
    assert len(page.images) == 5 and page.shows("Actual over expected, by version")


def test_a_kernel_fit_is_the_same_page_after_loading(kernel, tmp_path):
    page = page_of(kernel, tmp_path)
    assert f"Leave-one-out RMSE: {kernel.loo_rmse_:.3g}," in page.conclusion
    assert page.shows("each row left out") and page.shows("weights") and page.shows("Search")
    kernel.save(tmp_path / "model")
    assert page_of(kernreg.load(tmp_path / "model"), tmp_path).source == page.source


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("convert", [np.asarray, pl.from_pandas, lambda x: x.to_numpy().tolist()])
def test_examples_of_any_kind(convert, tmp_path):
    X, y = runs()
    model = kernreg.LinearEstimator().fit(convert(X), y)
    rmse = np.sqrt(np.mean((model.predict(convert(X)) - y) ** 2))
    assert (
        f"on the rows given: {rmse:.3g}"
        in page_of(model, tmp_path, convert(X), convert(y)).conclusion
    )


@pytest.mark.usefixtures("undrawn")
def test_a_predictor(tmp_path):
    predictor = kernreg.JobPredictor().observe(batch_log())
    page, found = page_of(predictor, tmp_path), predictor.summary()["targets"]["runtime"]
    assert f"too small for {percent(found['exceeded'])} of {found['checked']} " in page.conclusion
    assert page.row("eve")[1:3] == ["120", "6,000"]


@pytest.mark.usefixtures("undrawn")
def test_one_persons_log_is_split_by_job_name(tmp_path):
    jobs = batch_log(jobs=60).rename(columns={"user": "name"}).assign(user="me")
    page = page_of(kernreg.JobPredictor().observe(jobs), tmp_path)
    assert "3 of the 5 job names: eve, dee and cy" in page.conclusion


@pytest.mark.usefixtures("undrawn")
def test_memory_that_only_repeats_the_request_is_called_out(tmp_path):
    jobs = batch_log(jobs=60).assign(memory=2.0**30, requested_memory=2.0**30)
    page = page_of(kernreg.JobPredictor(targets=["memory"]).observe(jobs), tmp_path)
    assert "holds no measurement" in page.conclusion


@pytest.mark.system
def test_users_text_stays_text(tmp_path):
    jobs = batch_log(HOSTILE, 60)
    results = [
        kernreg.JobPredictor().observe(jobs),
        kernreg.analyze(jobs, by="user"),
        kernreg.GroupedRegressor("user", kernreg.LinearEstimator()).fit(
            jobs[["user", "cpus"]], jobs["runtime"]
        ),
    ]
    for result in results:
        page = page_of(result, tmp_path, title='</title><img src=x onerror="1">\udcff')
        assert page.tags <= HARMLESS_TAGS
        assert all({*image} == {"alt", "src"} and image["src"] != "x" for image in page.images)
        assert HOSTILE[0] in page.text and "$\\bad{ & $5" in page.text and "用户" in page.text
        assert not {"\x1b", "\u202e"} & {*page.source} and "w" * 200 not in page.text


def test_a_thousand_groups_make_a_small_page(tmp_path):
    X = pd.DataFrame({"site": np.arange(3000) % 1000})
    model = kernreg.GroupedRegressor("site", kernreg.MLEEstimator(), n_jobs=1)
    page = page_of(model.fit(X, np.arange(3000.0)), tmp_path)
    assert "first 100 rows of 1,000" in page.text and len(page.source) < 100_000


@pytest.mark.parametrize("y", [[5.0, 5.0, 5.0], [0.0, 0.0], [-1e100, 3.0, 0.0], [1e-9, 2e-9]])
@pytest.mark.system
def test_tiny_and_odd_tables(y, tmp_path):
    X = pd.DataFrame({"x": np.arange(len(y)), "group": ["a"] + ["b"] * (len(y) - 1)})
    kernel = kernreg.KernelRegressor(bandwidth=1, weights=[1], n_jobs=1)
    for model, features in [
        (kernreg.MLEEstimator(), X[["x"]]),
        (kernreg.LinearEstimator(), X[["x"]]),
        (kernreg.GroupedRegressor("group", kernel), X),
    ]:
        page = page_of(model.fit(features, y), tmp_path, features, y)
        assert f"on {len(y)} rows" in page.conclusion
        assert not {"nan", "inf", "None"} & {*page.text.replace(",", " ").split()}


@pytest.mark.usefixtures("undrawn")
def test_a_single_job(tmp_path):
    jobs = batch_log(jobs=1)
    assert "1 successful job." in page_of(kernreg.analyze(jobs), tmp_path).conclusion
    assert "too few jobs" in page_of(kernreg.JobPredictor().observe(jobs), tmp_path).conclusion
    replay = kernreg.replay(jobs.drop(columns="requested_time"))
    assert "Nothing could be scored" in page_of(replay, tmp_path).conclusion


def test_a_refusal_keeps_the_old_page(log_replay, kernel, tmp_path):
    path = tmp_path / "page.html"
    path.write_text("old")
    X, y = runs()
    for arguments, message in [
        (("text", path), "got str"),
        ((log_replay, path, X, y), "for a regressor"),
        ((kernel, path, X[["size"]], y + 1), "no column 'noise'"),
        ((kernel, tmp_path / "none" / "page.html"), "no folder"),
    ]:
        with pytest.raises(kernreg.InputError, match=message):
            write_report(*arguments)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_wording_of_figures():
    shares = [0, 0.0004, 0.05, 0.035, 0.62, 0.995, 0.9999, 1, -0.2, np.nan]
    assert " ".join(map(percent, shares)) == "0% <0.1% 5% 3.5% 62% 99.5% >99.9% 100% -20% –"
    assert compared(7, 10, "x") == "30% less than x"
    assert compared(12, 10, "x") == "20% more than x"
    assert compared(30, 10, "x") == "3 times as much as x"
    assert compared(0, 0, "x") == "about the same as x"
    assert quantity_of("runtime").show(5400) == "1.5\xa0h"
    assert quantity_of("memory").show(410 * 2**20) == "410\xa0MiB"
