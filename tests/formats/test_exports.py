"""Several files, folders, workbooks and batches."""

import gzip
from datetime import datetime, time, timedelta

import openpyxl
import pandas as pd
import pytest
from format_examples import fields, values
from job_logs import job_keys

from kernreg import DataWarning, InputError, read_jobs
from kernreg.formats.reading import read_job_batches, read_table

pytestmark = pytest.mark.filterwarnings("error")

HEADER = "JobID|Submit|State|Elapsed|MaxRSS|QOS\n"
MONDAY = HEADER + (
    "1|2026-01-05T08:00:00|COMPLETED|00:10:00||1\n"
    "1.batch|2026-01-05T08:00:00|COMPLETED|00:10:00|2G|\n"
    "2|2026-01-05T23:00:00|RUNNING|01:00:00||1\n"
)
TUESDAY = HEADER + (
    "1|2026-01-05T08:00:00|COMPLETED|00:10:00||low\n"
    "2|2026-01-05T23:00:00|COMPLETED|03:00:00||low\n"
    "1|2026-01-06T09:00:00|COMPLETED|00:20:00||low\n"
)


@pytest.mark.parametrize("step", [1, -1])
def test_overlapping_exports_count_a_job_once_and_keep_its_best_record(saved, step):
    paths = [saved(MONDAY, "a.txt"), saved(gzip.compress(TUESDAY.encode()), "b.gz")]
    for jobs in (read_jobs(paths[::step]), read_jobs(paths[0].parent)):
        jobs = jobs.sort_values("submit")
        assert values(jobs.runtime) == [600, 10800, 1200]
        assert values(jobs.memory) == [2**31, None, None]
        assert (jobs.QOS.dtype, jobs.attrs["unlisted"]) == (jobs.job_id.dtype, ("QOS",))
        assert set(job_keys(jobs)) == set(job_keys(read_jobs(paths[1])))


def test_an_id_alone_does_not_make_two_runs_one(saved):
    runs = [saved(f"task_id,process,realtime\n1,a,{ms}\n2,b,50\n", f"{ms}.csv") for ms in (10, 20)]
    assert sorted(read_jobs(runs).runtime) == [0.01, 0.02, 0.05]


def test_equal_rows_of_one_file_stay_and_its_copy_adds_none(saved):
    text = "user,state,submit,runtime\n" + "ann,done,2026-01-05,5\n" * 2
    assert len(read_jobs([saved(text, "a.csv"), saved(text, "b.csv")])) == 2


def test_a_bad_file_is_counted_in_a_folder_and_an_error_if_named(saved):
    good, bad = saved(MONDAY, "logs/a.txt"), saved("", "logs/b.txt")
    with pytest.warns(DataWarning, match=r"skipped 1 file.*b\.txt is empty"):
        assert len(read_jobs(good.parent)) == 2
    with pytest.raises(InputError, match=r"b\.txt is empty"):
        read_jobs([good, bad])


def test_a_job_log_that_cannot_be_read_is_never_skipped(saved):
    saved(MONDAY, "logs/a.txt")
    with pytest.raises(InputError, match=r"b\.csv, line 2.*--date-order"):
        read_jobs(saved("job_id,submit\n1,01/02/2026\n", "logs/b.csv").parent)


def test_a_list_of_samples_among_the_exports_adds_no_jobs(saved):
    saved(MONDAY, "logs/a.txt")
    with pytest.warns(DataWarning, match=r"samples\.csv is no job log"):
        assert len(read_jobs(saved("name,reads\nA,5\n", "logs/samples.csv").parent)) == 2


def test_one_damaged_benchmark_does_not_spoil_the_folder(saved):
    saved("s\th:m:s\tmax_rss\n5\t0:00:05\t9\n", "runs/fold/A.tsv")
    with pytest.warns(DataWarning, match=r"skipped a benchmark.*B\.tsv"):
        jobs = read_jobs(saved("s\th:m:s\tmax_rss\n5\t0:0", "runs/fold/B.tsv").parent.parent)
    assert values(jobs.name) == ["fold"]


def test_plain_tables_are_not_merged(saved):
    with pytest.raises(InputError, match="read alone"):
        read_table([saved("x,y\n1,2\n", "a.csv"), saved("x,y\n3,4\n", "b.csv")])


def test_a_pbs_job_over_two_daily_files(saved):
    about = "user=ann jobname=fold queue=q qtime=1767650000 start=1767650100"
    saved(f"01/05/2026 22:00:00;S;7.s;{about}\n", "acct/20260105")
    end = "end=1767660100 Exit_status=0 resources_used.walltime=02:46:40"
    jobs = read_jobs(saved(f"01/06/2026 01:00:00;E;7.s;{about} {end}\n", "acct/20260106").parent)
    assert (values(jobs.state), values(jobs.runtime)) == (["completed"], [10_000])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_with_a_title_and_typed_cells(tmp_path):
    rows = [
        ["Jobs of March"],
        [],
        ["Job ID", "User", "Submit", "Runtime", "Requested time", "share"],
        [7, "Zoë", datetime(2026, 3, 2, 14, 5), time(0, 45), timedelta(hours=36), 1.234],
        [8, "a\tb", datetime(2026, 3, 3), 90, "2h", None],
    ]
    with pytest.warns(DataWarning) as caught:
        jobs = read_jobs(workbook(tmp_path / "jobs.xlsx", notes=[["ask Ann"]], March=rows))
    assert "read the sheet 'March', and not 'notes'" in str(caught[0].message)
    names = ("job_id", "user", "submit", "runtime", "requested_time", "share")
    assert fields(jobs, 0, *names) == ["7", "Zoë", datetime(2026, 3, 2, 14, 5), 2700, 129600, 1.234]
    assert fields(jobs, 1, *names) == ["8", "a\tb", datetime(2026, 3, 3), 90, 7200, None]


def test_sacct_in_a_workbook_with_a_sheet_for_each_month(tmp_path):
    header = ["JobID", "Elapsed", "Timelimit", "MaxRSS"]
    may = [header, [7, time(0, 45), time(12), None], ["7.batch", time(0, 45), None, "3G"]]
    june = [header, [8, "1-00:00:00", "2-00:00:00", None]]
    jobs = read_jobs(workbook(tmp_path / "sacct.xlsx", May=may, June=june))
    assert fields(jobs, 0, "runtime", "requested_time", "memory") == [2700, 43200, 3 * 2**30]
    assert jobs.runtime[1] == 86400


def test_a_workbook_with_a_cell_in_the_far_corner_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "job_id", 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(InputError, match="would take"):
        read_jobs(tmp_path / "far.xlsx")


@pytest.mark.parametrize("row_group_size", [7, 1000])
def test_batches_of_parquet_add_up_to_the_whole(tmp_path, row_group_size):
    table = pd.DataFrame({"job_id": range(100), "user": "ann", "minutes": 2.5})
    table[:60].to_parquet(tmp_path / "1.parquet", row_group_size=row_group_size)
    table[60:].to_parquet(tmp_path / "2.parquet", row_group_size=row_group_size)
    options = {"columns": {"runtime": "minutes:min"}}
    batches = list(read_job_batches(tmp_path, n_rows=25, **options))
    assert max(map(len, batches)) <= 25
    whole = read_jobs(tmp_path, **options)
    pd.testing.assert_frame_equal(pd.concat(batches, ignore_index=True), whole)
    assert set(whole.runtime) == {150}


def test_another_format_is_one_batch(saved):
    assert [len(jobs) for jobs in read_job_batches(saved(MONDAY), n_rows=1)] == [2]


def test_the_commands_take_several_exports(saved, run_cli, tmp_path):
    paths, model = [saved(MONDAY, "a.txt"), saved(TUESDAY, "b.txt")], tmp_path / "model"
    assert run_cli("fit", *paths, "--method", "mle", "-o", model).exit_code == 0
    assert len(run_cli("predict", model, *paths).stdout.splitlines()) == 1 + 3
    assert run_cli("analyze", *paths, "--json").exit_code == 0
