import math
import re
import shlex

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernreg import DataWarning, InputError, JobPredictor, Policy
from kernreg.common.units import MIB, MINUTE
from kernreg.formats.requests import (
    FORMATS,
    dirac,
    dirac8,
    htcondor,
    nextflow,
    slurm,
    snakemake,
    writable,
)
from kernreg.jobs.requests.making import Request, make_requests, round_up
from kernreg.jobs.requests.retries import Bounds

GIB = 1 << 30
JOB = Request(
    "17", "align", None, 5341.0, 2.0 * GIB, 17_999.2, bounds={"memory": Bounds(retries=2)}
)
AWKWARD_TEXT = st.text("ab1 \\\"'#$(){}!|.*u0é", min_size=1, max_size=12)


@pytest.mark.parametrize(
    ("amount", "unit", "expected"),
    [
        *[(0.4 * GIB, MIB, 410), (1.5 * GIB, MIB, 1536), (100, MIB, 1), (0, MIB, 1)],
        *[(0, MINUTE, 1), (20, MINUTE, 1), (60, MINUTE, 1), (61, MINUTE, 2)],
        (math.nextafter(60, 61), MINUTE, 2),
    ],
)
def test_amounts_round_up_and_are_never_zero(amount, unit, expected):
    assert round_up(amount, unit) == expected


@pytest.mark.parametrize("syntax", FORMATS.values())
@pytest.mark.parametrize("amount", [math.nan, math.inf, -1.0])
def test_impossible_amounts_are_refused(syntax, amount):
    with pytest.raises(InputError, match="cannot request"):
        syntax.document([Request("1", memory=amount)])


@given(seconds=st.floats(0, 1e8), size=st.floats(0, 1e14))
def test_every_format_covers_the_prediction_within_one_unit(seconds, size):
    request = Request("1", runtime=seconds, memory=size, cpu_work=seconds)
    written = {name: syntax.settings(request) for name, syntax in FORMATS.items()}
    days, hours, minutes, _ = map(int, re.split("[-:]", written["slurm"]["time"]))
    for count, unit, needed in [
        ((days * 24 + hours) * 60 + minutes, 60, seconds),
        (int(written["slurm"]["mem"].removesuffix("M")), MIB, size),
        (written["htcondor"]["allowed_execute_duration"], 1, seconds),
        (written["htcondor"]["request_memory"], MIB, max(size, 128 * MIB)),
        (written["dirac"]["CPUTime"], 1, seconds),
        (written["dirac"]["MinRAM"], MIB, size),
        (written["dirac8"]["MaxRAM"], GIB, max(size, 2 * GIB)),
        (int(written["nextflow"]["time"].removesuffix("m")), 60, seconds),
        (int(written["nextflow"]["memory"].removesuffix(" MB")), MIB, size),
        (written["snakemake"]["runtime"], 60, seconds),
        (written["snakemake"]["mem_mb"], 10**6, size),
    ]:
        assert count >= 1
        assert needed <= count * unit <= needed + unit


@pytest.mark.parametrize(
    ("syntax", "lines"),
    [
        (slurm, ["# job 17", "#SBATCH --time=0-01:30:00", "#SBATCH --mem=2048M"]),
        (
            htcondor,
            [
                "# job 17",
                "allowed_execute_duration = 5341",
                "+MaxRuntime = 5341",
                "request_memory = 2048MB",
                "if version >= 25.2.0",
                "  retry_request_memory = 4096MB, 8192MB",
                "else",
                "  request_memory = {2048, 4096, 8192}[min({NumHolds ?: 0, 2})]",
                "  periodic_release = NumHolds <= 2 && (HoldReasonCode == 34 && "
                "HoldReasonSubCode != 104 || HoldReasonCode == 21 && HoldReasonSubCode == 102)",
                "endif",
            ],
        ),
        (dirac, ['KernregJob = "17";', "CPUTime = 18000;", "MinRAM = 2048;"]),
        (dirac8, ['KernregJob = "17";', "CPUTime = 18000;", "MaxRAM = 2;"]),
        (
            snakemake,
            [
                *["retries: 3", "set-resources:", "  # job 17", "  align:"],
                '    runtime: "92 * 2 ** (attempt - 1)"',
                '    mem_mb: "2548 * 2 ** (attempt - 1)"',
            ],
        ),
    ],
)
def test_documents(syntax, lines):
    assert syntax.document([JOB]).split("\n") == lines


@pytest.mark.parametrize("syntax", FORMATS.values())
@pytest.mark.parametrize("field", ["job_id", "queue"])
@pytest.mark.parametrize("text", ["a\nb", "a\rb", "a\x1b[2J", "a\u2028b", "a\x00"])
def test_control_characters_are_refused_everywhere(syntax, field, text):
    with pytest.raises(InputError):
        syntax.document([Request(**{"job_id": "1", "runtime": 1.0, field: text})])


@given(queue=AWKWARD_TEXT)
def test_a_partition_survives_sbatchs_splitting(queue):
    line = slurm.document([Request("1", queue=queue)]).split("\n")[1]
    assert shlex.split(line.removeprefix("#SBATCH"), comments=True) == [f"--partition={queue}"]


@pytest.mark.parametrize(
    ("policy", "retries"),
    [
        (Policy(retries=0), None),
        (Policy(retries=2, retry_factor=3), "3072MB, 9216MB"),
        (Policy(queues={"*": {"max_memory": "3G"}}), "2048MB, 3072MB"),
    ],
)
def test_htcondors_retries_follow_the_policy(policy, retries):
    predictor = JobPredictor(policy=policy).observe({"runtime": 60})
    jobs, answers = pd.DataFrame({"name": ["a"]}), pd.DataFrame({"memory_request": [GIB]})
    (request,) = make_requests(
        predictor, jobs, htcondor.SCHEDULER, by=["name"], predictions=answers
    )
    assert htcondor.settings(request).get("retry_request_memory") == retries


def test_htcondor_names_no_queue_and_joins_no_lines():
    with pytest.warns(DataWarning, match="HTCondor has no queues"):
        lines = htcondor.document([Request("7\\", queue="big", high_memory=True)]).split("\n")
    assert lines == ['# job "7\\\\", high memory', "+HighMemory = True"]


@pytest.mark.parametrize("sign", '";[]')
def test_dirac_refuses_what_it_cannot_quote(sign):
    with pytest.raises(InputError, match="cannot quote"):
        dirac.document([Request(f"a{sign}b")])


@given(name=AWKWARD_TEXT)
def test_a_nextflow_selector_matches_its_name_alone(name):
    document = nextflow.document([Request("1", name=name, runtime=1.0)])
    literal = re.search(r"withName: '((?:[^'\\]|\\['\\])*)' \{\n", document)[1]
    pattern = re.sub(r"\\(.)", r"\1", literal)
    assert pattern == pattern.strip()
    assert not pattern.startswith("!")
    assert re.fullmatch(pattern, name)
    assert not any(re.fullmatch(pattern, other) for other in ("", "z" * len(name), name + "a"))


def test_snakemake_gets_no_code_to_evaluate():
    with pytest.raises(InputError, match="rule"):
        snakemake.document([Request("1", name="a: b", runtime=1.0)])
    with pytest.raises(InputError, match="queue"):
        snakemake.document([Request("1", name="a", queue="x' + str(1) + '")])
    document = snakemake.document([Request("1", name="no", queue="big-mem")])
    assert document.endswith('  "no":\n    slurm_partition: "\'big-mem\'"')


def test_jobs_of_one_rule_share_their_largest_request():
    jobs = [
        Request("1", name="sort", runtime=600.0, memory=1e6),
        Request("2", name="sort", runtime=60.0, memory=5e6),
        Request("3", runtime=120.0),
    ]
    assert snakemake.document(jobs).split("\n") == [
        *["retries: 3", "# job 3", "default-resources:", '  runtime: "5 * 2 ** (attempt - 1)"'],
        *["set-resources:", "  # job 1", "  # job 2", "  sort:"],
        *['    runtime: "12 * 2 ** (attempt - 1)"', '    mem_mb: "500 * 2 ** (attempt - 1)"'],
    ]


def test_one_odd_name_does_not_spoil_a_listing():
    with pytest.warns(DataWarning, match="'2'.*left out"):
        assert writable([JOB, Request("2", name="run.sh")], snakemake) == [JOB]
