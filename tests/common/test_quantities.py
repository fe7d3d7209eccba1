import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernreg import InputError, read_jobs
from kernreg.common.units import parse_duration, parse_size, readable_duration, readable_size


@pytest.mark.parametrize(
    "text", ["5400", "5.4e3", "90m", "90 min", "1.5h", "1h30m", "1H 30M", "01:30:00", "0-01:30"]
)
def test_spellings_of_ninety_minutes(text):
    assert parse_duration(text) == 5400


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2-12", 216_000),
        ("1-02:03:04", 93_784),
        ("2 days", 172_800),
        ("48:00:00", 172_800),
    ],
)
def test_clock_forms_are_slurms(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["1.5G", "1.5 GB", "1.5gib", "1536M", "1572864K", "1610612736"])
def test_spellings_of_a_size(text):
    assert parse_size(text) == 3 << 29


@pytest.mark.parametrize("parse", [parse_duration, parse_size])
@pytest.mark.parametrize(
    "text", ["", "-5", "nan", "inf", "1,500G", "1h30", "1:30", "4 parsecs", "1:2:3:4"]
)
def test_unclear_amounts_are_refused(parse, text):
    with pytest.raises(InputError, match="write it as"):
        parse(text)


@pytest.mark.parametrize("parse", [parse_duration, parse_size])
@given(text=st.text("0123456789.:- ehmsdGiB", max_size=12))
def test_any_text_parses_or_is_refused(parse, text):
    try:
        amount = parse(text)
    except InputError:
        return
    assert 0 <= amount < float("inf")


def test_readable_amounts():
    durations = [readable_duration(seconds) for seconds in (12.34, 59.99, 245, 93_784)]
    assert durations == ["12.3 s", "1m 00s", "4m 05s", "26h 03m"]
    assert [readable_size(size) for size in (0, 1023, 3 << 29)] == ["0 B", "1023 B", "1.5 GiB"]


@pytest.mark.parametrize(
    ("column", "parse", "texts"),
    [
        ("runtime", parse_duration, ["2-12", "1 day, 2:03:04", "0:90:00", "1,5 h", "1e3s", "7"]),
        ("memory", parse_size, ["512 bytes", "1,5G", "2Gi", ".5 GB", "1e3K", "7"]),
    ],
)
def test_an_option_and_a_cell_read_alike(tmp_path, column, parse, texts):
    path = tmp_path / "jobs.csv"
    path.write_text(f"job_id,{column}\n" + "".join(f'{n},"{t}"\n' for n, t in enumerate(texts)))
    assert read_jobs(path)[column].tolist() == [parse(text) for text in texts]
