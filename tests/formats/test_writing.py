import csv

import pandas as pd
import pytest
from format_examples import SACCT
from job_logs import job_keys

from kernreg import read_jobs
from kernreg.common.errors import InputError
from kernreg.formats import writing
from kernreg.formats.reading import read_table, read_table_and_original
from kernreg.formats.writing import write_table


def test_values_survive_reading_and_writing(saved, capsys):
    text = (
        "Code,id,count,x,huge,note,version\n"
        '007,9007199254740993,1,0.1,123456789012345678901234,"a, ""b""",1.10\n'
        "010,2,,50000000000.0,5,NA,1.1\n"
    )
    write_table(read_table_and_original(saved(text), text=["version"])[1])
    assert capsys.readouterr().out == text


def test_text_cannot_become_a_formula_or_an_escape(tmp_path):
    words = ["=1+1", "+cmd", "-x", "@a", " =1", "'=1", "a;=1", "\x1b[31m", "-1.5", "-", "plain"]
    path = tmp_path / "out.csv"
    write_table(pd.DataFrame({"=name": words, "y": -1.5}), path)
    rows = list(csv.reader(path.read_text().splitlines()))
    assert [row[0] for row in rows] == [
        *("'=name", "'=1+1", "'+cmd", "'-x", "'@a", "' =1", "''=1", "a;=1", r"\x1b[31m"),
        *("-1.5", "-", "plain"),
    ]
    assert {row[1] for row in rows[1:]} == {"-1.5"}
    assert '"a;=1"' in path.read_text()
    assert read_table(path)["=name"].tolist()[:7] == [word.strip() for word in words[:7]]


@pytest.mark.parametrize(
    "name", ["jobs.csv", "jobs.tsv", "jobs.csv.gz", "jobs.tsv.zst", "jobs.PARQUET"]
)
def test_a_job_table_reads_back(saved, tmp_path, name):
    jobs = read_jobs(saved(SACCT))
    write_table(jobs, tmp_path / name)
    again = read_jobs(tmp_path / name)
    pd.testing.assert_frame_equal(again, jobs)
    assert list(job_keys(again)) == list(job_keys(jobs))


def test_a_failed_write_leaves_the_old_file(saved, monkeypatch):
    def disk_full(frame, **options):
        yield b"half"
        raise OSError(28, "No space left on device")

    path = saved("old", "out.csv")
    monkeypatch.setattr(writing, "csv_chunks", disk_full)
    with pytest.raises(OSError, match="No space"):
        write_table(pd.DataFrame({"x": [1]}), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_csv_is_not_passed_off_as_a_workbook(tmp_path):
    with pytest.raises(InputError, match=r"name a \.csv"):
        write_table(pd.DataFrame({"x": [1]}), tmp_path / "out.xlsx")
