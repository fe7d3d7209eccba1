"""The profile and the callables: on their own, and in Snakemake where that is on the PATH."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml
from workflow_logs import MB, need, tasks

from kernreg import JobPredictor
from kernreg.schedulers.snakemake import mem_mb, runtime

MIB = 1 << 20
ROOM = 400  # MB, for Snakemake itself
real = pytest.mark.skipif(not shutil.which("snakemake"), reason="needs Snakemake on the PATH")

# The task needs 20 times its input, or 100 times if it is odd, and dies above its limit.
SNAKEFILE = """
from kernreg.schedulers.snakemake import mem_mb, runtime

rule all:
    input: expand("out/{s}", s=config["samples"].split("_"))

rule fetch:
    output: "in/{s}"
    shell: "head -c $(echo {wildcards.s} | tr -dc 0-9)000000 /dev/zero > {output}"

rule fold:
    input: "in/{s}"
    output: "out/{s}"
    benchmark: "benchmarks/{s}.tsv"
    params: times=lambda wildcards: 100 if "odd" in wildcards.s else 20
    resources: RESOURCES
    shell:
        "echo {wildcards.s} {resources.mem_mb} {resources.runtime} >> attempts; "
        "ulimit -d $(({resources.mem_mb} * 1000000 / 1024)); "
        "PYTHON -S -c 'import os, time; "
        "x = b\\"x\\" * {params.times} * os.path.getsize(\\"{input}\\")"
        "; time.sleep(1.6)'; touch {output}"
"""
OWN = "mem_mb=lambda wildcards, input, attempt: 2000 + 40 * input.size_mb * attempt, runtime=30"
OURS = 'mem_mb=mem_mb("model", default=2000), runtime=runtime("model", default="30m")'


def run_snakemake(folder, resources, samples, *options):
    """Each sample's memory limits, in the order of its attempts; and what was said."""
    text = SNAKEFILE.replace("RESOURCES", resources).replace("PYTHON", sys.executable)
    (folder / "Snakefile").write_text(text)
    (folder / "attempts").write_text("")
    command = ["snakemake", "-c8", "--benchmark-extended", "--config", f"samples={samples}"]
    # Snakemake's own environment borrows kernreg and its dependencies from ours.
    paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    environment = os.environ | paths | {"XDG_CACHE_HOME": str(folder)}
    done = subprocess.run(
        [*command, *options], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    attempts = pd.read_csv(folder / "attempts", sep=" ", names=["sample", "mem_mb", "runtime"])
    return attempts.groupby("sample")["mem_mb"].agg(list).to_dict(), done.stderr


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    run_snakemake(folder, OWN, "s1_s2_s3_s4_s5_s6")
    return folder / "benchmarks"


@pytest.mark.system
@real
@pytest.mark.parametrize("way", ["profile", "callable"])
def test_larger_inputs_succeed_and_a_failure_is_recovered(way, learnt, tmp_path, run_cli):
    assert run_cli("fit", learnt, "-o", tmp_path / "model").exit_code == 0
    profile = run_cli("request", tmp_path / "model", "--by", "name", "--format", "snakemake").stdout
    (tmp_path / "config.yaml").write_text(profile)
    resources, *options = (OWN, "--profile", ".") if way == "profile" else (OURS, "--retries", "3")
    limits, _ = run_snakemake(tmp_path, resources, "s3_s18_odd6", *options)
    assert len(limits["s3"]) == len(limits["s18"]) == 1
    assert 500 <= limits["s3"][0] < 550
    assert 360 < limits["s18"][0] - ROOM < 700
    first, second = limits["odd6"]
    assert first < 600 and second >= 2000
    if way == "profile":  # A model of this run alone still knows the rule's own request.
        run_cli("fit", tmp_path / "benchmarks", "-o", tmp_path / "anew")
        again = run_cli("request", tmp_path / "anew", "--by", "name", "--format", "snakemake")
        rule = yaml.safe_load(again.stdout)["set-resources"]["fold"]
        assert evaluated(rule["mem_mb"], MB, attempt=2) >= 2000 and rule["asked_runtime"] == 30


@pytest.mark.system
@real
def test_a_damaged_model_stops_no_workflow(tmp_path):
    (tmp_path / "model").write_text("not a model")
    limits, said = run_snakemake(tmp_path, OURS, "s1", "--retries", "1")
    assert limits == {"s1": [2000]}
    assert said.count("kernreg: rules keep their defaults") == 1


@pytest.mark.system
@real
def test_snakemake_reads_odd_names(tmp_path, run_cli):
    names = ["None", "no", "x" * 1100, "fold"]
    log = pd.concat(tasks(np.linspace(MB, 5 * MB, 9), name) for name in names)
    JobPredictor().observe(log).save(tmp_path / "model")
    profile = run_cli("request", tmp_path / "model", "--by", "name", "--format", "snakemake").stdout
    (tmp_path / "config.yaml").write_text(profile)
    limits, _ = run_snakemake(tmp_path, OWN, "s2", "--profile", ".")
    assert limits["s2"] == [500]


def profile_of(log, tmp_path, run_cli, *options):
    JobPredictor().observe(log).save(tmp_path / "model")
    outcome = run_cli("request", tmp_path / "model", "--format", "snakemake", *options)
    return yaml.safe_load(outcome.stdout), outcome.stdout


def evaluated(expression, size, attempt=1):
    return eval(expression, {"input": SimpleNamespace(size_mb=size / MIB), "attempt": attempt})


@pytest.mark.parametrize("options", [("--by", "name"), ("--set", "name=align")])
@pytest.mark.parametrize(
    "needed", [need, lambda size: 1e5 * size**0.5, lambda size: 3e8 + 0 * size]
)
def test_an_expression_follows_size_and_attempt(needed, options, tmp_path, run_cli):
    sizes = np.geomspace(10 * MB, 200 * MB, 30)
    profile, _ = profile_of(tasks(sizes, memory=needed(sizes)), tmp_path, run_cli, *options)
    rule = profile["set-resources"]["align"]
    for size in (10 * MB, 40 * MB, 200 * MB, 600 * MB):
        first = evaluated(rule["mem_mb"], size)
        assert isinstance(first, int)
        assert 1 <= (first - ROOM) * MB / needed(size) < 1.35
        assert evaluated(rule["mem_mb"], size, 3) == pytest.approx(4 * first, abs=4)
        minutes = (30 + 10 * size / MB) / 60
        assert 2 <= evaluated(rule["runtime"], size) - minutes < 4 + minutes / 10


def test_beyond_the_sizes_seen_a_request_grows_at_most_in_proportion(tmp_path, run_cli):
    sizes = np.linspace(4100 * MB, 5700 * MB, 30)
    log = tasks(sizes, runtime=3600 * (sizes / sizes[-1]) ** 3)
    rule = profile_of(log, tmp_path, run_cli, "--by", "name")[0]["set-resources"]["align"]
    low, top, far = (evaluated(rule["runtime"], s) for s in (*sizes[[0, -1]], 10 * sizes[-1]))
    assert low < top / 2 and 60 <= top < 75 and 9 * 60 < far <= 10 * top


def test_a_profile_obeys_the_policy_and_retries_reach_the_preset(tmp_path, run_cli):
    policy = tmp_path / "policy.toml"
    policy.write_text('retries = 5\nmin_memory = 6e8\n[queues."*"]\nmax_memory = 6e9\n')
    log = tasks(np.linspace(MB, 20 * MB, 30), requested_memory=2400 * MB)
    profile, _ = profile_of(log, tmp_path, run_cli, "--by", "name", "--policy", policy)
    expression = profile["set-resources"]["align"]["mem_mb"]
    assert profile["retries"] == 5
    assert 600 <= evaluated(expression, 0) < 1100
    assert [evaluated(expression, MB, attempt) for attempt in (2, 3, 4)] == [2400, 4800, 6000]
    assert evaluated(expression, 500 * MB) == 2400  # The policy lowers only.


def test_rules_with_little_history_or_no_name_are_left_alone(tmp_path, run_cli):
    sizes, long = np.linspace(MB, 5 * MB, 9), "é" * 1100
    log = [tasks(sizes, name) for name in ("None", long, None)] + [tasks([MB], "report")]
    profile, text = profile_of(pd.concat(log), tmp_path, run_cli, "--by", "name")
    assert profile.keys() == {"retries", "set-resources"}
    assert profile["set-resources"].keys() == {"None", long}
    assert "name=report, no history, keeps its presets after 1 result\n" in text + "\n"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = pd.concat([tasks(np.linspace(MB, 20 * MB, 30)), tasks([MB], "report")])
    JobPredictor().observe(log).save(tmp_path / "model")
    (tmp_path / "reads").write_bytes(bytes(5 * MB))
    return tmp_path / "model"


def test_a_callable_follows_size_and_attempt(model):
    job = {"input": [model.with_name("reads")] * 2, "rulename": "align", "threads": 1}
    assert 211 <= mem_mb(model, "2G")({}, **job) - ROOM < 230
    assert mem_mb(model, "2G")({}, **job, attempt=2) == 2148
    assert runtime(model, "2h")({}, **job) == 5
    assert mem_mb(model, 999, name="align")({}, **job | {"rulename": "renamed"}) < 230 + ROOM


def test_a_callable_falls_back_on_its_default(model, capsys):
    job = {"input": [model.with_name("reads")], "rulename": "align", "attempt": 2}
    assert mem_mb(model.with_name("absent"), 500)({}, **job) == 1000
    assert mem_mb(model.with_name("reads"), lambda wildcards, attempt: 7 * attempt)({}, **job) == 14
    assert mem_mb(model, 500)({}, **job | {"input": ["not yet"]}) == 1000
    assert mem_mb(model, 500, depth=lambda wildcards: 1 / 0)({}, **job) == 1000
    assert runtime(model, "1h")({}, **job | {"rulename": "report"}) == 120
    assert "report has too little history" in capsys.readouterr().err


@pytest.mark.system
def test_a_cluster_job_takes_its_grant_and_loads_no_model(model):
    code = (
        "import sys; from kernreg.schedulers.snakemake import *; m = sys.argv[1]\n"
        "print([mem_mb(m, 9)({'s': s}, rulename='align') for s in 'ab'], 'numpy' in sys.modules)"
    )
    spawned = [sys.executable, "-c", code, model, "--target-jobs", "align:"]
    assert "does not share" in subprocess.run(spawned, text=True, capture_output=True).stderr
    granted = mem_mb(model, 2000)({"s": "a"}, rulename="align")
    assert granted < 2000
    assert subprocess.check_output(spawned, text=True) == f"[{granted}, 9] False\n"
