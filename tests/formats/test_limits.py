"""Input beyond the limits is refused early, and damaged input never escapes as another error."""

import gzip
import json
import random
import tracemalloc
import warnings
from contextlib import suppress

import pandas as pd
import pytest
from format_examples import TEXT_FILES, report

from kernreg.common.errors import DataWarning, InputError
from kernreg.formats import limits
from kernreg.formats.reading import read_jobs, read_table_and_original

MIB = 2**20
SEEDS = {
    **{name: text.encode() for name, text in TEXT_FILES.items()},
    "report": report(),
    "dates": b"job_id;submit;runtime\n1;31/01/2024 2:05 PM;1.234,5\n2;3 Feb 2024;1h 2m\n",
    "parquet": pd.DataFrame({"job_id": [1, 2], "user": ["a", None], "x": [0.5, 1]}).to_parquet(),
}
PIECES = [
    *(b"", b"\n", b"|", b",", b";", b"\t", b" ", b'"', b"'", b"-", b".", b":", b"+", b"=", b"\\"),
    *(b"[", b"{", b"}", b"<", b"&", b"\xff", b"\0", b"\x1b", "é\N{FULLWIDTH DIGIT ONE}".encode()),
    *(b"0", b"-1", b"9" * 25, b"9" * 400, b"1e999", b"nan", b"inf", b"null", b"true", b"[]"),
]


def mutated(content, chance):
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(content) + 1)
        lines = content.split(b"\n")
        match chance.randrange(8):
            case 0:
                content = content[:at]
            case 1:
                lines.insert(chance.randrange(len(lines)), chance.choice(lines))
                content = b"\n".join(lines)
            case 2:
                del lines[chance.randrange(len(lines))]
                content = b"\n".join(lines)
            case _:
                content = content[:at] + chance.choice(PIECES) + content[at + chance.randrange(4) :]
    return content


@pytest.mark.parametrize("kind", SEEDS)
@pytest.mark.system
def test_mutated_input_parses_or_raises_our_error(saved, kind):
    chance, parsed = random.Random(kind), 0
    for attempt in range(40):
        path = saved(mutated(SEEDS[kind], chance))
        with warnings.catch_warnings(), suppress(InputError):
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", DataWarning)
            if attempt % 2:
                assert not (read_jobs(path).runtime < 0).any()
            else:
                table, original = read_table_and_original(path)
                assert len(table) == len(original)
            parsed += 1
    assert parsed or kind == "parquet"


def repeated(start, piece, mebibytes):
    """A small gzip file that expands to a great size."""
    return gzip.compress(start) + gzip.compress(piece * (MIB // len(piece))) * mebibytes


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (lambda: b"x,y\n" + b"1" * 20 * MIB, "line of more than 4 MiB"),
        (lambda: repeated(b"x,y\n", b"\n", 2000), "expands to more than 250 times"),
        (lambda: repeated(b"", b"\n", 2000), "expands to more than 250 times"),
        (lambda: repeated(b"x,y\n", b"1,2\n", 2000), "expands to more than 250 times"),
        (lambda: repeated(b"<Job>", b"<a/>", 2000), "the limit"),
        (lambda: ",".join(f"c{i}" for i in range(100_000)) + "\n1\n", "more than 5,000 columns"),
        (lambda: json.dumps(dict.fromkeys(range(6000))), "more than 5,000 columns"),
        (lambda: '{"jobs": [{"a": ' + "[" * 100_000, "more than 64 levels"),
        (lambda: '{"a": 1}\n{"a": ' + "[" * 100 + "]" * 100 + "}", "more than 64 levels"),
        (lambda: "<Job>" + "<a>" * 100_000, "more than 64 levels"),
    ],
)
@pytest.mark.system
def test_limits_hold_in_bounded_memory(saved, content, problem):
    path = saved(content())
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=problem):
            read_jobs(path)
        assert tracemalloc.get_traced_memory()[1] < 150 * MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("indent", [None, 2])
def test_json_larger_than_a_piece(saved, monkeypatch, indent):
    monkeypatch.setattr("kernreg.formats.containers.json_text.MIB", 7)
    monkeypatch.setattr(limits, "LINE_BYTES", 90)
    jobs = [{"job_id": n, "name": '[\\"' * (n % 5) + "]x"} for n in range(300)]
    text = json.dumps({"jobs": jobs}, indent=indent)
    assert list(read_jobs(saved(f"{text}\n{text}")).name) == [job["name"] for job in jobs] * 2


def test_parquet_larger_than_the_limit_is_refused_from_its_metadata(saved, monkeypatch):
    path = saved(pd.DataFrame({"runtime": [0.0] * 10_000}).to_parquet())
    monkeypatch.setattr(limits, "INPUT_BYTES", 50_000)
    with pytest.raises(InputError, match="would take"):
        read_jobs(path)
