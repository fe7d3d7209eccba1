"""Files as people, Windows and spreadsheets save them."""

import bz2
import gzip
import io
import lzma
import os
import re
import threading
import unicodedata

import pandas as pd
import pyarrow as pa
import pytest
from format_examples import JOBS, PLAIN, TEXT_FILES, values

from kernreg import read_jobs
from kernreg.common import progress
from kernreg.common.errors import DataWarning, InputError
from kernreg.common.optional import text_dtype
from kernreg.formats.containers import source
from kernreg.formats.reading import read_table, read_table_and_original
from kernreg.jobs.table import is_job_table

pytestmark = pytest.mark.filterwarnings("error")


def european(text):
    return text.replace(",", ";").replace(".", ",")


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


STORED = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "zstd": lambda text: pa.compress(text.encode(), "zstd", asbytes=True),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16 with CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "blank lines around": lambda text: f"\n{text}\n  \n",
    "no final line end": str.rstrip,
}
LAID_OUT = {
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": european,
    "thousands points": lambda text: re.sub(r"\b(1)([35]00,)", r"\1.\2", european(text)),
    "thousands commas": lambda text: re.sub(r"\b(1)([35]00\.25)", r'"\1,\2"', text),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "quotes": each_line(lambda line: ", ".join(f'"{cell}"' for cell in line.split(","))),
    "an empty last column": each_line(lambda line: line + ","),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,\n", 2),
    "Excel's separator line": lambda text: "sep=;\n" + european(text),
    "a code fence": lambda text: f"```csv\n{text}```\n",
    "accents apart": lambda text: unicodedata.normalize("NFD", text),
    "NULL": lambda text: text.replace(",,", ",NULL,"),
    "n/a": lambda text: text.replace(",,", ", n/a ,"),
    "a repeated header": lambda text: text + text.partition("\n")[0],
}
REPORTED = {
    "above the header": lambda text: "Runs in March,,,,\n\nExported by,Ann\n\n" + text,
    "a row of totals": lambda text: text + "Total" + "," * text.partition("\n")[0].count(",") + "9",
    "2 fields where": lambda text: text + "cut,short",
    "row numbers": lambda text: "".join(
        f"{number or ''},{line}\n" for number, line in enumerate(text.splitlines())
    ),
}


@pytest.mark.parametrize("how", STORED)
def test_every_format_however_it_is_stored(saved, how):
    for text in TEXT_FILES.values():
        with pytest.warns(DataWarning) if "WNCPU" in text else progress.listening(None):
            clean = read_table(saved(text))
            pd.testing.assert_frame_equal(read_table(saved(STORED[how](text))), clean)


@pytest.mark.parametrize("text", [PLAIN, JOBS], ids=["plain", "jobs"])
@pytest.mark.parametrize("how", [*LAID_OUT, *REPORTED])
def test_the_same_table_however_it_is_laid_out(saved, text, how):
    clean = read_table(saved(text))
    if how in REPORTED:
        with pytest.warns(DataWarning, match=how):
            changed = read_table(saved(REPORTED[how](text)))
    else:
        changed = read_table(saved(LAID_OUT[how](text)))
    pd.testing.assert_frame_equal(changed, clean)


def test_a_plain_table_keeps_its_names_and_types(saved):
    table = read_table(
        saved("Run Time,memory,code,count,big\n1.5,8,007,1,9007199254740993\n2,4,1,,\n")
    )
    assert not is_job_table(table)
    assert table.dtypes.astype(str).to_dict() == {
        "Run Time": "float64",
        "memory": "int64",
        "code": str(text_dtype()),
        "count": "Int64",
        "big": "Int64",
    }
    assert table.big[0] == 9007199254740993


def test_names_ignore_case_and_spaces(saved):
    path = saved(PLAIN.replace("runtime", " Run Time "))
    assert list(read_table(path, wanted=["runtime", "SIZE"]).columns) == ["size", "Run Time"]
    with pytest.raises(InputError, match=r"no column 'ration' \(is it 'ratio'\?\)"):
        read_table(path, wanted=["ration"])
    shouting = JOBS.replace("job_id,user,submit,runtime", "Job ID,USER,Submit Time,Run time")
    pd.testing.assert_frame_equal(read_jobs(saved(shouting)), read_jobs(saved(JOBS)))


def test_columns_can_be_forced(saved):
    path = saved("version,size\n1.10,007\n1.1,010\n")
    table = read_table(path, text=["Version"], numeric=["size"])
    assert (values(table.version), values(table["size"])) == (["1.10", "1.1"], [7, 10])
    with pytest.raises(InputError, match="line 2, column 'machine': 'm1' is not a number"):
        read_table(saved(PLAIN), numeric=["machine"])


@pytest.mark.parametrize("block", [20, 2**20])
def test_a_stray_word_leaves_a_column_numeric(saved, monkeypatch, block):
    monkeypatch.setattr(source, "BLOCK_BYTES", block)
    path = saved(PLAIN.replace("\nm2,café,77000", '\n\nm2,"two\nlines",lots'))
    with pytest.warns(DataWarning, match="line 6, column 'size': 'lots' is not a number"):
        table, original = read_table_and_original(path)
    assert values(table["size"]) == [1862380, 29105, 512, None]
    assert values(original["size"])[3] == "lots"
    assert table.task[3] == "two\nlines"


def test_many_words_among_numbers_are_categories_and_say_so(saved):
    with pytest.warns(DataWarning, match="read as categories"):
        table = read_table(saved("queue,y\n1,1\n2,1\n3,1\ngpu,1\nbig,1\n"))
    assert values(table.queue) == ["1", "2", "3", "gpu", "big"]


def test_one_word_spelt_in_two_ways(saved):
    with pytest.warns(DataWarning, match="line 4, column 'machine': 'M1' and 'm1' are different"):
        read_table(saved(PLAIN.replace("m1,align a,512", "M1,align a,512")))


def test_an_unclosed_quote_spoils_nothing_else(saved):
    table = read_table(saved('name,y\n"open,1\n5" disk,2\n"a, b",3\n"open,4\nlast,5\n'))
    assert values(table.y) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("x;y\n1.234;a\n", "point", 1.234),
        ("x;y\n1.234;a\n", "comma", 1234),
        ('x,y\n"1,234",a\n', "point", 1234),
    ],
)
def test_an_ambiguous_number(saved, text, decimal, expected):
    with pytest.raises(InputError, match=r"line 2, column 'x'.*--decimal"):
        read_table(saved(text))
    assert values(read_table(saved(text), decimal=decimal).x) == [expected]


def test_another_column_settles_the_decimal_mark(saved):
    assert read_table(saved("x;y\n1.234;0,5\n")).x[0] == 1234
    assert read_table(saved("x;y\n1.234;0.5\n")).x[0] == 1.234


@pytest.mark.parametrize(
    "written",
    [
        *(
            "2024-01-31T14:05:00Z",
            "2024-01-31 15:05:00+01:00",
            "2024/01/31 14:05",
            "31.01.2024 14:05",
        ),
        *("31/01/2024 14:05:00", "1/31/24 2:05 PM", "31 Jan 2024 14:05", "31-JAN-24 14.05.00"),
        *("January 31, 2024 14:05", "Wed Jan 31 15:05:00 CET 2024", "20240131T140500"),
        *("2024-01-31_14:05:00", "Jan 31, 2024, 2:05 PM", "31.01.24 16:05 CEST", "202401311405"),
        *("1706709900", "1706709900000"),
    ],
)
def test_spellings_of_a_date(saved, written):
    jobs = read_jobs(saved(f'job_id,submit\n1,"{written}"\n2,Unknown\n'))
    assert values(jobs.submit) == [pd.Timestamp("2024-01-31 14:05"), None]


@pytest.mark.parametrize("written", ["1:30", "May", "31.02.2024"])
def test_part_of_a_date_is_not_completed(saved, written):
    with pytest.raises(InputError, match="is not a time"):
        read_jobs(saved(f"job_id,submit\n1,{written}\n"))


def test_the_year_first_is_never_followed_by_the_day(saved):
    jobs = read_jobs(saved("job_id,submit\n1,2024/01/02\n2,13/01/96\n3,02.01.2024\n"))
    assert values(jobs.submit.astype(str)) == ["2024-01-02", "1996-01-13", "2024-01-02"]


def test_a_late_accent_in_windows_1252(saved):
    text = "job_id,user\n" + "1,ann\n" * 60_000 + "2,Zoë\n"
    assert read_jobs(saved(text.encode("cp1252"))).user.iloc[-1] == "Zoë"


def test_json_as_python_writes_it_and_people_paste_it(saved):
    text = '```json\n[{"job_id": 18446744073709551615, "runtime": NaN, "x": 1e-3}]\n```\n'
    jobs = read_jobs(saved(text))
    assert (jobs.job_id[0], values(jobs.runtime), jobs.x[0]) == (str(2**64 - 1), [None], 0.001)


def test_a_spreadsheets_serial_date(saved):
    with pytest.warns(DataWarning, match="serial dates"):
        jobs = read_jobs(saved("job_id,submit\n1,45322.5\n"))
    assert jobs.submit[0] == pd.Timestamp("2024-01-31 12:00")


def test_an_ambiguous_date(saved):
    path = saved("job_id,start,end\n1,01/02/2024,01/02/2024\n")
    with pytest.raises(InputError, match=r"line 2, column 'start'.*--date-order"):
        read_jobs(path)
    assert read_jobs(path, date_order="mdy").start[0] == pd.Timestamp("2024-01-02")
    settled = read_jobs(saved("job_id,start,end\n1,01/02/2024,13/02/2024\n"))
    assert settled.start[0] == pd.Timestamp("2024-02-01")


def test_units_in_cells_and_headers(saved):
    text = "id,Wall (min),rss_mb,cpu_time\n1.0,2,3,1:00:00\n2.0,1h,1 GB,90\n"
    jobs = read_jobs(
        saved(text), columns={"job_id": "ID", "runtime": "wall (min)", "memory": "rss_mb"}
    )
    assert values(jobs.job_id) == ["1", "2"]
    assert values(jobs.runtime) == [120, 3600]
    assert values(jobs.memory) == [3 * 2**20, 2**30]
    assert values(jobs.cpu_time) == [3600, 90]
    with pytest.warns(DataWarning, match="line 2: read as a row of units"):
        assert values(read_jobs(saved("job_id,runtime\n,ms\n1,1500\n")).runtime) == [1.5]
    with pytest.raises(InputError, match="no column 'wall'"):
        read_jobs(saved(text), columns={"runtime": "wall"})


def test_a_logs_other_column_can_be_one_of_ours(saved):
    jobs = read_jobs(
        saved("JobID|Elapsed|QOS|CPUTime\n1|00:01:00|high|00:04:00\n"),
        columns={"queue": "qos", "cpu_time": "CPUTime"},
    )
    assert (jobs.queue[0], jobs.cpu_time[0]) == ("high", 240)


def test_columns_separated_by_blanks(saved):
    assert values(read_table(saved("size   runtime\n  1   2.5\n 10   3\n")).runtime) == [2.5, 3]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "is empty"),
        ("1,2\n3,4\n", "no header"),
        ("x,2020,2021\na,1,2\nb,3,4\n", "no header"),
        ('{"x": [1, 2], "y": [3, 4]}', "one object for each row"),
        ("x,x\n1,2\n", "two columns named 'x'"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "cannot be read; the first is line 2: 4 fields"),
        (b"PK\x03\x04 and so on", "save the table as CSV"),
        (gzip.compress(PLAIN.encode())[:-12], "damaged or truncated"),
        (bytes(range(256)), "is not text"),
        (b"PAR1 and no more", "not a readable Parquet file"),
        ("<html><body>Sign in</body></html>", "not a Bookkeeping"),
    ],
)
def test_files_that_are_no_table(saved, content, problem):
    with pytest.raises(InputError, match=problem):
        read_table(saved(content))


def test_standard_input_and_pipes(saved, monkeypatch, tmp_path):
    clean = read_jobs(saved(JOBS))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(JOBS.encode()))))
    pd.testing.assert_frame_equal(read_jobs("-"), clean)
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[JOBS], daemon=True).start()
    pd.testing.assert_frame_equal(read_jobs(pipe), clean)


def test_reading_reports_progress_and_can_be_interrupted(saved, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 10_000)
    shares = []

    def interrupt_halfway(stage, done, total):
        shares.append(done / total)
        if done > total / 2:
            raise KeyboardInterrupt

    with progress.listening(interrupt_halfway), pytest.raises(KeyboardInterrupt):
        read_table(saved("x,y\n" + "1,2\n" * 25_000))
    assert 0 < shares[0] < 0.5 < shares[-1] < 1


def test_parquet_by_column_gzipped_or_in_parts(saved, tmp_path):
    table = read_table(saved(PLAIN)).assign(code=pd.array(list("1221"), text_dtype()))
    (tmp_path / "parts").mkdir()
    table[:1].to_parquet(tmp_path / "parts" / "part.2.parquet")
    table[1:].to_parquet(tmp_path / "parts" / "part.10.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "parts"), table)
    packed = saved(gzip.compress(table.to_parquet()))
    pd.testing.assert_frame_equal(read_table(packed, wanted=["Size"]), table[["size"]])


def test_a_status_column_is_the_state_if_it_holds_states(saved):
    states = read_jobs(saved("job_id,runtime,Status\n1,5,Done\n2,5,Failed\n"))
    assert values(states.state) == ["completed", "failed"]
    codes = read_jobs(saved("job_id,runtime,status\n1,5,200\n2,5,404\n"))
    assert values(codes.status) == ["200", "404"]


def test_a_row_is_not_blank_because_the_wanted_columns_are(saved):
    assert values(read_table(saved("a,b,c\n1,2,3\n,5,\n-,-,\n"), wanted=["a"]).a) == [1, None]


def test_a_title_as_wide_as_the_table(saved):
    with pytest.warns(DataWarning, match="1 line above the header"):
        assert values(read_table(saved("Report, March 2024\nx,y\n1,2\n3,4\n")).y) == [2, 4]


def test_numbers_with_units_in_a_plain_table(saved):
    with pytest.warns(DataWarning) as caught:
        table = read_table(saved("a,b,c,d\n0:01:30,1m 2s,1 KB,$5\n1:00:00,500 ms,2 MB,$6\n"))
    assert table.to_numpy().tolist() == [[90, 62, 2**10, "$5"], [3600, 0.5, 2**21, "$6"]]
    assert len(caught) == 4


def test_dotted_codes_are_not_thousands(saved):
    assert values(read_table(saved("host,y\n10.100.200.123,1\n")).host) == ["10.100.200.123"]


def test_types_are_those_of_the_whole_file(saved, monkeypatch):
    path = saved("a,b,c,d\n" + "1,1,1.10,1\n" * 5 + "2.5,,007,x\n" * 6)
    whole = read_table(path)
    monkeypatch.setattr(source, "BLOCK_BYTES", 16)
    pd.testing.assert_frame_equal(read_table(path), whole)
    assert values(whole.iloc[4]) + values(whole.iloc[5]) == [
        1,
        1,
        "1.10",
        "1",
        2.5,
        None,
        "007",
        "x",
    ]
