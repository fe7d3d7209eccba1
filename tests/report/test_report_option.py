"""--report on the command line, and the report as a guest in someone's process."""

import json
import subprocess
import sys

import pytest
from report_reading import ReadPage, batch_log, runs


@pytest.fixture
def log(tmp_path):
    batch_log(jobs=60).to_csv(tmp_path / "jobs.csv", index=False)
    return tmp_path / "jobs.csv"


def command(name, table):
    return [name, table, *(["-o", table.with_name("model")] if name == "fit" else [])]


@pytest.mark.parametrize("name", ["fit", "analyze", "replay"])
def test_the_page_comes_beside_clean_json(name, log, run_cli):
    outcome = run_cli(*command(name, log), "--json", "--report", log.with_name("page.html"))
    assert outcome.exit_code == 0 and json.loads(outcome.stdout)
    page = ReadPage(log.with_name("page.html"))
    assert "jobs.csv" in page.conclusion and str(log.parent) not in page.text
    assert page.shows("Run time")


@pytest.mark.parametrize("name", ["fit", "analyze", "replay"])
def test_trouble_is_found_before_the_input_is_read(name, tmp_path, run_cli, monkeypatch):
    absent = tmp_path / "absent.csv"
    for page, message in [(absent, "also an input"), (tmp_path / "no" / "p.html", "no folder")]:
        outcome = run_cli(*command(name, absent), "--report", page)
        assert outcome.exit_code == 2 and message in outcome.stderr
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    outcome = run_cli(*command(name, absent), "--report", tmp_path / "page.html")
    assert outcome.exit_code == 2 and "kernreg-jobs[plot]" in outcome.stderr


def test_the_page_does_not_replace_the_model(log, run_cli):
    outcome = run_cli(*command("fit", log), "--report", log.with_name("model"))
    assert outcome.exit_code == 2 and "another name" in outcome.stderr


def test_a_plain_table_is_not_given_a_unit(tmp_path, run_cli):
    X, y = runs()
    X.assign(memory=y).to_csv(table := tmp_path / "runs.csv", index=False)
    options = ["--target", "memory", "--method", "linear", "--report", tmp_path / "page.html"]
    assert run_cli(*command("fit", table), *options).exit_code == 0
    assert ReadPage(tmp_path / "page.html").shows("Actual memory (the table's unit)")


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--target", "memory", "--method", "mle"],
        ["--target", "memory", "--method", "linear", "--features", "events"],
    ],
)
def test_a_model_of_synthetic_jobs_says_so(options, year, tmp_path, run_cli):
    year.head(300).to_parquet(table := tmp_path / "jobs.parquet")
    outcome = run_cli(*command("fit", table), *options, "--report", tmp_path / "page.html")
    assert outcome.exit_code == 0
    page = ReadPage(tmp_path / "page.html")
    assert "Synthetic data" in page.conclusion and page.shows("(GiB)")


HOST = """
import sys
import matplotlib
import kernreg

matplotlib.rcParams.update({"text.usetex": True, "savefig.format": "pdf", "text.color": "white"})
settings = dict(dict.items(matplotlib.rcParams))  # a look-up would choose a backend
kernreg.report.write_report(kernreg.analyze(kernreg.read_jobs(sys.argv[1])), sys.argv[2])
assert dict(dict.items(matplotlib.rcParams)) == settings
assert not {"matplotlib.pyplot", "sklearn"} & {*sys.modules}
"""


@pytest.mark.system
def test_the_host_keeps_its_matplotlib(log):
    subprocess.run([sys.executable, "-c", HOST, log, log.with_name("page.html")], check=True)
    assert ReadPage(log.with_name("page.html")).shows("Run time")


WITHOUT_THE_EXTRA = """
import sys
sys.modules["matplotlib"] = sys.modules["jinja2"] = None
import kernreg.cli.reporting
analysis = kernreg.analyze(kernreg.read_jobs(sys.argv[1]))
kernreg.cli.reporting.print_result(analysis)
kernreg.report.plot_distribution(analysis)
"""


@pytest.mark.system
def test_text_needs_no_extra_and_a_plot_names_it(log):
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA, log]
    outcome = subprocess.run(command, capture_output=True, text=True)
    assert "The median run time is" in outcome.stdout
    assert "pip install 'kernreg-jobs[plot]'" in outcome.stderr
