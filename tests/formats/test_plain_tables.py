"""A plain table is read as a job table is, and a job table's unused columns get a hint."""

import re
import shlex

import pandas as pd
import pytest

from kernreg import DataWarning, InputError, JobPredictor, read_jobs
from kernreg.common.units import GIB, MIB
from kernreg.formats.reading import read_table

pytestmark = pytest.mark.filterwarnings("error")

DAYS = pd.date_range("2024-03-01", "2024-03-29", freq="2D")


@pytest.mark.parametrize(
    "form",
    ["%d.%m.%Y", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%d-%b-%y", '"%B %d, %Y"', "%Y/%m/%d",
     "%d.%m.%y %H:%M", "%m/%d/%Y %I:%M %p"],
)  # fmt: skip
def test_dates(saved, form):
    rows = "".join(f"{day:{form}},{day.day}\n" for day in DAYS)
    assert list(read_table(saved("day,seconds\n" + rows)).day) == list(DAYS)


def test_a_model_goes_by_the_date_and_the_rows_stay_as_written(saved, run_cli, tmp_path):
    rows = "".join(f"{day:%d.%m.%Y},{90 + 10 * day.day}\n" for day in DAYS)
    model, table = tmp_path / "model", saved("day,seconds\n" + rows)
    assert run_cli("fit", table, "--target", "seconds", "--method", "linear", "-o", model)[0] == 0
    day, estimate, *_ = (
        run_cli("predict", model, saved("day\n28.03.2024\n")).stdout.split()[1].split(",")
    )
    assert (day, float(estimate)) == ("28.03.2024", pytest.approx(370, abs=1))


def test_ambiguous_dates_need_an_option_and_versions_are_no_dates(saved):
    path = saved("day,release,seconds\n01/03/2024,22.05.11,1\n02/03/2024,23.02.07,2\n")
    with pytest.raises(InputError, match="--date-order dmy"):
        read_table(path)
    table = read_table(path, date_order="dmy")
    assert (table.day[1], table.release[1]) == (pd.Timestamp("2024-03-02"), "23.02.07")
    with pytest.warns(DataWarning, match="read as categories: .*--date-order"):
        assert read_jobs(saved("job_id,runtime,due\n1,5,01/03/2024\n")).due[0] == "01/03/2024"


@pytest.mark.parametrize(
    ("ours", "cells", "expected"),
    [
        ("memory", ["758.38 mb", "2 Gb", "0 B", "0"], [758.38 * MIB, 2 * GIB]),
        ("memory", ["512M", "4Gi", "1,5 GB"], [512 * MIB, 4 * GIB, 1.5 * GIB]),
        ("runtime", ["2 Hours", "1h 30m", "90 sec", "1-00:00:00"], [7200, 5400, 90, 86400]),
    ],
)
def test_amounts_are_those_of_a_job_table(saved, ours, cells, expected):
    rows = "".join(f"{n}\t{cell}\n" for n, cell in enumerate(cells))
    with pytest.warns(DataWarning, match="read in (bytes|seconds)"):
        plain = read_table(saved("n\tamount\n" + rows)).amount
    jobs = read_jobs(saved(f"job_id\t{ours}\n" + rows))[ours]
    assert list(plain[: len(expected)]) == list(jobs[: len(expected)]) == expected


@pytest.mark.parametrize(
    "top",
    [
        "Run,Run,Result\nkind,day,seconds",
        ",,Result\nkind,day,seconds",
        ",Input,Result\nkind,day,seconds",
        "Job,Input,Result\nkind,size,time",
    ],
)
def test_the_titles_of_groups_do_not_hide_the_header(saved, top):
    with pytest.warns(DataWarning, match="skipped 1 line above the header"):
        table = read_table(saved(f"{top}\na,1,10\nb,2,20\nc,3,30\n"))
    assert (",".join(table), len(table)) == (top.split()[1], 3)


@pytest.mark.parametrize(
    ("theirs", "ours", "cell"),
    [
        ("time_limit", "requested_time", 7200),
        ("ReqWalltime", "requested_time", 7200),
        ("account_id", "user", "ann"),
        ("owner", "user", "ann"),
        ("req_cpus", "cpus", 4),
        ("threads", "cpus", 4),
        ("Tool_id", "name", "bwa"),
        ("program", "name", "bwa"),
        ("mem_limit", "requested_memory", GIB),
    ],
)
def test_a_column_that_may_matter_gets_a_hint_that_works(saved, theirs, ours, cell):
    path = saved(f"job_id,runtime,{theirs}\n1,60,{cell}\n")
    with pytest.warns(DataWarning, match=f"no column '{ours}'") as caught:
        read_jobs(path)
    chosen = dict(
        word.split("=") for word in shlex.split(str(caught[0].message).split("Try")[1])[1::2]
    )
    assert read_jobs(path, columns=chosen)[ours][0] == cell


def test_a_frame_gets_the_hint_too():
    jobs = pd.DataFrame({"owner": "ann", "time_limit": 7200, "runtime": [60.0, 70.0, 80.0]})
    hint = "rename(columns={'owner': 'user', 'time_limit': 'requested_time'})"
    with pytest.warns(DataWarning, match=re.escape(hint)):
        JobPredictor().observe(jobs)
    JobPredictor().observe(jobs.rename(columns={"owner": "user", "time_limit": "requested_time"}))
