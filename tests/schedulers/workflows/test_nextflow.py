"""The configuration's closures, evaluated by Groovy where that is on the PATH. Not by Nextflow."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from workflow_logs import MB, need, tasks

from kernreg import JobPredictor, read_jobs

MIB = 1 << 20
# Runs a configuration, and evaluates the directives of the selector that matches each task.
EVALUATOR = """
import groovy.json.*
class Scope {
    Map values = [:], selectors = [:]
    def propertyMissing(String name, value) { values[name] = value }
    def select(String pattern, Closure body) { selectors[pattern] = read(body).values }
    static Scope read(Closure body) {
        body.delegate = new Scope(); body.resolveStrategy = Closure.DELEGATE_ONLY; body()
        body.delegate
    }
}
def scopes = [params: new Scope()]
def blocks = ['params', 'process'].collectEntries { key -> [key, { scopes[key] = Scope.read(it) }] }
def text = new File('resources.config').text.replaceAll(/withName: (.*) \\{/, 'select($1) {')
new GroovyShell(new Binding(blocks)).evaluate(text)
println JsonOutput.toJson(new JsonSlurper().parse(new File('tasks.json')).collect { task ->
    def found = scopes.process.selectors.find { task.name ==~ it.key }?.value ?: [:]
    (scopes.process.values + found).collectEntries { name, value ->
        if (value instanceof Closure) {
            value.delegate = [task: task, params: scopes.params.values + task.params]
            value.resolveStrategy = Closure.DELEGATE_ONLY
            value = value()
        }
        [name, value.toString()]
    }
})
"""


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("groovy"), reason="needs Groovy on the PATH")
def test_groovy_evaluates_the_closures(tmp_path, run_cli):
    sizes, odd = np.linspace(100 * MB, 900 * MB, 30), "A:b (it's \\u000a $x)"
    log = [
        tasks(sizes, "RNA:ALIGN", requested_memory=64e9, requested_time=86400),
        tasks(sizes, "INDEX", genome=10 * sizes, file_size=np.nan, runtime=600.0),
        tasks([MB] * 9, odd),
        tasks([MB], "ONCE"),
    ]
    JobPredictor(features=["genome"]).observe(pd.concat(log)).save(tmp_path / "model")
    config = run_cli("request", tmp_path / "model", "--by", "name", "--format", "nextflow").stdout
    (tmp_path / "resources.config").write_text(config)
    align = {"name": "RNA:ALIGN", "ext": {"input_size": 200 * MB}}
    cases = [
        align,
        align | {"ext": {"input_size": 2700 * MB}},
        align | {"ext": None},
        align | {"attempt": 2, "exitStatus": 137},
        align | {"attempt": 2, "exitStatus": 140},
        align | {"attempt": 3, "exitStatus": 140},
        {"name": "INDEX", "params": {"genome": "2000000000"}},
        {"name": "INDEX"},
        {"name": odd, "exitStatus": 1},
        {"name": odd, "exitStatus": 176},
        {"name": odd, "exitStatus": 2**31 - 1},
        {"name": "ONCE"},
    ]
    blank = {"attempt": 1, "exitStatus": None, "ext": {}, "params": {}}
    (tmp_path / "tasks.json").write_text(json.dumps([blank | case for case in cases]))
    (tmp_path / "evaluate.groovy").write_text(EVALUATOR)
    printed = subprocess.check_output(["groovy", "evaluate.groovy"], cwd=tmp_path)
    *found, once = json.loads(printed)
    memory = [int(each["memory"].removesuffix(" MB")) * MIB for each in found]
    minutes = [int(each["time"].removesuffix("m")) for each in found]

    for case, size in {0: 200, 1: 2700, 2: 900, 6: 200, 7: 900}.items():
        assert 1 <= (memory[case] - 128 * MIB) / need(size * MB) < 1.25
    assert 2 <= minutes[0] - 2030 / 60 < 6
    assert memory[3] >= 64e9 and minutes[3] == minutes[0]
    assert memory[4] == memory[0] and minutes[4] >= 1440
    assert memory[5] == memory[3] and minutes[5] >= 2880
    assert (memory[8], minutes[8]) == (256 * MIB, 5)
    strategies = [found[case]["errorStrategy"] for case in (3, 4, 9, 10, 8)]
    assert strategies == [*["retry"] * 4, "finish"]
    # Outside the selectors, where a process's own strategy prevails.
    assert config.count("errorStrategy") == 1 and "\n    errorStrategy" in config
    assert found[0]["maxRetries"] == "3"
    assert once.keys() == {"errorStrategy", "maxRetries"}
    assert "name=ONCE, no history, keeps its presets after 1 result" in config


@pytest.mark.parametrize("header", ["name", "process\ttag"])
def test_a_tag_gives_the_input_size(header, tmp_path):
    tags = ["a input_size=1500", "b", "input_size=5000000000"]
    names = [f"SORT ({tag})" if header == "name" else f"SORT\t{tag}" for tag in tags]
    rows = [f"{n}\t{name}\tCOMPLETED\t1m\t1 GB" for n, name in enumerate(names)]
    trace = tmp_path / "trace.txt"
    trace.write_text("\n".join([f"task_id\t{header}\tstatus\trealtime\tpeak_rss", *rows]))
    jobs = read_jobs(trace)
    assert set(jobs["name"]) == {"SORT"}
    np.testing.assert_array_equal(jobs["file_size"], [1500, np.nan, 5e9])
    assert JobPredictor().observe(jobs.drop(columns="file_size")).method_ == "workflow"
