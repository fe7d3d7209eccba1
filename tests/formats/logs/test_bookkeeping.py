import gzip

import pandas as pd
import pytest
from format_examples import BOOKKEEPING_TABLE, KIB, fields, report, values

from kernreg import read_jobs
from kernreg.common.errors import DataWarning, InputError
from kernreg.formats.reading import read_table, read_table_and_original
from kernreg.jobs.table import default_features, memory_is_virtual

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*time_per_event is unknown")


def test_a_report(saved):
    saved("not a DTD, and never opened", "book.dtd")
    jobs = read_jobs(saved(report()))
    names = ("job_id", "state", "job_type", "production", "runtime", "memory", "time_per_event")
    assert fields(jobs, 0, *names) == ["77", "completed", "Brunel", "123", 1000.5, 2000 * KIB, 20]
    assert jobs.submit[0] == pd.Timestamp("2012-05-13 10:00")
    assert jobs.Location[0] == "LCG.Genève"
    assert "file_size" not in jobs
    assert memory_is_virtual(jobs)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_saved_again_by_an_editor(saved, encoding):
    assert read_jobs(saved(report().decode("cp1252").encode(encoding))).Location[0] == "LCG.Genève"


@pytest.mark.parametrize("written", ["8195868kB", "8195868"])
def test_a_nodes_memory_is_not_the_jobs(saved, written):
    with pytest.warns(DataWarning, match="describes the node"):
        assert values(read_jobs(saved(report(WNMEMORY=written))).memory) == [None]


def test_steps_add_their_time_and_share_their_peak(saved):
    second = report(Name="00000123_00000001_2", CPUTIME="450.0", WNMEMORY="3000.0", ProgramName="B")
    saved(second, "reports/a.xml")
    saved(report(), "reports/b.xml")
    saved(report(), "reports/copy.xml")
    saved(report()[:200], "reports/cut.xml")
    folder = saved(gzip.compress(report(DiracJobId="78")), "reports/more/c.xml.gz").parent.parent
    with pytest.warns(DataWarning) as caught:
        jobs = read_jobs(folder)
    assert "cut.xml is not well-formed" in str(caught[0].message)
    assert "1 report that another file repeats" in str(caught[1].message)
    names = ("job_id", "job_type", "cpu_time", "runtime", "memory", "events", "time_per_event")
    assert fields(jobs, 0, *names) == ["77", "Brunel", 1350, 2001, 3000 * KIB, 450, 30]
    assert fields(jobs, 1, *names) == ["78", "Brunel", 900, 1000.5, 2000 * KIB, 450, 20]


@pytest.mark.parametrize("declaration", ['<!ENTITY a "aaaa">', '<!ENTITY a SYSTEM "other.txt">'])
def test_entities_are_refused(saved, declaration):
    saved("text", "other.txt")
    content = report(Location="&a;").replace(b'"book.dtd"', f'"book.dtd" [{declaration}]'.encode())
    with pytest.raises(InputError, match="never expands"):
        read_jobs(saved(content))


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_an_exported_table(saved, case):
    header, rest = BOOKKEEPING_TABLE.split("\n", 1)
    with pytest.warns(DataWarning, match=r"2 jobs of 4 \(1 with no events, 1 with unknown hs06\)"):
        jobs = read_jobs(saved(f"{case(header)}\n{rest}"))
    assert values(jobs.time_per_event) == [1.4, None, None, None]
    assert values(jobs.events) == [50000, 60000, 0, 70000]
    assert values(jobs.trigger) == ["0x00790038", None, None, "0x00790038"]
    assert values(jobs.run) == [114000, 114001, None, 114001]
    assert values(jobs.state) == ["completed"] * 3 + [None]
    assert jobs.memory[0] == 1000 * KIB
    assert set(default_features(jobs, node=False)) == {
        *("job_type", "trigger", "events", case("ProgramName"))
    }


def test_parquet_gives_the_same_jobs(saved, tmp_path):
    path = saved(BOOKKEEPING_TABLE)
    pd.read_csv(path).to_parquet(tmp_path / "jobs.parquet")
    pd.testing.assert_frame_equal(read_jobs(tmp_path / "jobs.parquet"), read_jobs(path))


def test_bookkeepings_names_find_our_columns(saved):
    path = saved(BOOKKEEPING_TABLE)
    table = read_table(path, wanted=["NumberOfEvents", "CPUTIME"])
    assert list(table.columns) == ["cpu_time", "events", "state"]
    _, original = read_table_and_original(path)
    assert ",".join(original.columns) == BOOKKEEPING_TABLE.partition("\n")[0]
    assert original.WNMEMORY[0] == 1000


def test_joining_run_conditions(saved):
    runs = saved("RunNumber;TotalLuminosity;mu\n114001;2,5;1,7\n114000;0;1,25\n9;1;1\n", "runs.csv")
    with pytest.warns(DataWarning, match="no 'run' for 1 row of 4"):
        jobs = read_jobs(saved(BOOKKEEPING_TABLE), join=runs, columns={"multiplicity": "mu"})
    assert values(jobs.multiplicity) == [1.25, 1.7, None, 1.7]
    assert values(jobs.luminosity) == [None, 2.5, None, 2.5]


def test_a_joined_column_completes_time_per_event(saved):
    nodes = saved("host,hs06\nb,20\na,10\n", "nodes.csv")
    jobs = read_jobs(saved("job_id,host,cpu_time,events\n1,a,6,3\n2,b,6,3\n"), join=[nodes])
    assert values(jobs.time_per_event) == [20, 40]


@pytest.mark.parametrize(
    ("other", "problem"),
    [
        ("fill,mu\n1,2\n", "shares no column"),
        ("run,mu\n1,2\n1,3\n", "several different rows for 'run'"),
        ("run,mu\n5,2\n", "no 'run' for 1 row of 1"),
    ],
)
def test_joins_that_cannot_work(saved, other, problem):
    with pytest.raises(InputError, match=problem):
        read_jobs(saved("job_id,run\n1,1\n"), join=saved(other, "other.csv"))


def test_a_runs_start_is_not_its_jobs(saved):
    runs = saved("run,start,events\n1,2012-04-01,9000\n", "runs.csv")
    jobs = read_jobs(saved("job_id,run,events\n1,1,5\n2,1,\n"), join=runs)
    assert (values(jobs.start), values(jobs.events)) == ([None, None], [5, None])
    assert jobs.joined_start[0] == pd.Timestamp("2012-04-01")
