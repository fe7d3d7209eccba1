"""Requests on real Nextflow traces, beside the presets, a rule of thumb and Ponder."""

import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, markdown_table
from kernreg import JobPredictor, read_jobs, replay
from kernreg.formats.requests import nextflow
from kernreg.jobs.evaluation.memory_time import RULE_MARGIN, quality
from kernreg.jobs.methods.workflows.profile import processes, with_formulas
from kernreg.jobs.requests.making import make_requests

SMALL = ["ponder-rangeland", "ponder-rnaseq", "sizey-eager", "sizey-methylseq"]
SANGER, SIZES = "sanger-treeval", ["genome_bytes", "pacbio_bytes", "cram_bytes"]
RISKS = [0.05, 0.01]
MONTHS = 6
TIMED = [*SMALL, "qbic-sarek", SANGER]


@pytest.fixture
def path_of(real_data):
    return lambda name: next(real_data.glob(f"workflows/{name}*"))


def completed(jobs):
    return jobs[(jobs["state"] == "completed") & (jobs["memory"] > 0)]


def score(jobs, requests):
    """Quality and failed share of the completed jobs, given a request for each by its label."""
    done = completed(jobs)
    first, peaks = requests[done.index].to_numpy(), done["memory"].to_numpy()
    return [quality(first, peaks, done["runtime"].to_numpy()), float((first < peaks).mean())]


def presets(jobs):
    return jobs.get("asked_memory", jobs["requested_memory"]).fillna(jobs["requested_memory"])


def rule_by_the_clocks(jobs):
    """The rule, where a task's end is taken as written even if that is before its submission."""
    done = completed(jobs).sort_values("end")
    ended = done[["end", "name"]].assign(largest=done.groupby("name")["memory"].cummax())
    asked = done.sort_values("submit")[["submit", "name"]]
    known = pd.merge_asof(asked, ended, left_on="submit", right_on="end", by="name")["largest"]
    return (RULE_MARGIN * known.set_axis(asked.index)).fillna(presets(jobs))


@pytest.mark.parametrize("risk", RISKS)
@pytest.mark.parametrize("name", [*SMALL, SANGER])
def test_replay(benchmark, path_of, name, risk, tmp_path):
    command = [sys.executable, "-m", "kernreg", "replay", path_of(name), "--target=memory"]
    command += [f"--risk={risk}", "--json", "--predictions", tmp_path / "out.csv"]
    command += ["--features", ",".join(SIZES)] * (name == SANGER)
    printed = best_of(benchmark, lambda: subprocess.check_output(command), 1, warm=False)
    jobs, requests = read_jobs(path_of(name)), pd.read_csv(tmp_path / "out.csv")["request"]
    later = jobs[jobs["submit"] >= jobs["submit"].median()]
    benchmark.extra_info.update(
        json.loads(printed)["scores"],
        tasks=len(completed(jobs)),
        clocks=score(jobs, rule_by_the_clocks(jobs)),
        later=score(later, requests),
    )


@pytest.mark.parametrize("name", TIMED)
def test_time(benchmark, path_of, name):
    jobs, features = read_jobs(path_of(name)), SIZES if name == SANGER else None
    result = best_of(benchmark, lambda: replay(jobs, "runtime", features=features), 1, warm=False)
    benchmark.extra_info.update(result.scores)


def test_without_presets(benchmark, path_of):
    """A preset is then given only to the tasks that have no history."""
    jobs = read_jobs(path_of(SANGER))

    def run():
        hidden = jobs.assign(requested_memory=math.nan)
        return replay(hidden, "memory", risk=RISKS[0], features=SIZES).predictions

    found = best_of(benchmark, run, 1, warm=False)
    requests = found["request"].where(found["basis"] == "own", presets(jobs))
    benchmark.extra_info["ours"] = score(jobs, requests)


@pytest.mark.parametrize("name", SMALL[:2])
def test_at_start(benchmark, path_of, name):
    jobs = read_jobs(path_of(name))
    placed = jobs.assign(submit=jobs["start"].fillna(jobs["submit"]))
    result = best_of(benchmark, lambda: replay(placed, "memory", risk=RISKS[0]), 1, warm=False)
    # Ponder's retries are further rows with the same name.
    task = pd.read_csv(path_of(name))["name"]
    ponder = jobs.sort_values("submit")["requested_memory"].groupby(task).transform("first")
    ours = result.predictions["request"]
    benchmark.extra_info.update(ours=score(jobs, ours), ponder=score(jobs, ponder))


def test_configuration(benchmark, path_of):
    """Each 30 days' runs get the formulas that were written before them, at the default risk."""
    jobs = read_jobs(path_of(SANGER))
    cuts = jobs["submit"].max() - pd.to_timedelta(30 * np.arange(MONTHS, -1, -1), "D")
    predictor, requests = JobPredictor(targets=["memory"], features=SIZES), presets(jobs).copy()

    def run():
        for last, cut, until in zip([pd.Timestamp.min, *cuts], cuts, cuts[1:], strict=False):
            predictor.observe(jobs[(jobs["end"] > last) & (jobs["end"] <= cut)])
            listed, engine = processes(predictor), nextflow.SCHEDULER
            plain = make_requests(predictor, listed, engine, by=["name"])
            month = jobs[(jobs["submit"] > cut) & (jobs["submit"] <= until)]
            for process in with_formulas(plain, listed, predictor, engine.can_read, {}):
                if formula := process.formulas.get("memory"):
                    sizes = month.loc[month["name"] == process.name, SIZES]
                    firsts = np.array([*map(formula.first, sizes.to_dict("records"))])
                    requests[sizes.index] = np.maximum(firsts + (128 << 20), 256 << 20)

    best_of(benchmark, run, 1, warm=False)
    served = jobs[jobs["submit"] > cuts[0]]
    benchmark.extra_info.update(
        ours=score(served, requests), presets=score(served, presets(jobs)), tasks=len(served)
    )


def table(results):
    def pair(found):
        return f"{found[0]:.3f}, {found[1]:.1%}"

    def of(scores, suffix=""):
        return pair([scores[f"quality{suffix}"], scores[f"failed{suffix}"]])

    def info(name, risk=RISKS[0]):
        return results.info(f"test_replay[{name}-{risk}]")

    def mean_ratio(rule):
        ratios = [info(name)["quality"] / rule(info(name)) for name in SMALL]
        return f"{np.exp(np.log(ratios).mean()):.3f}"

    rows = [
        [
            name,
            f"{found['tasks']:,}",
            *(of(each) for each in (found, info(name, RISKS[1]))),
            f"{found['quality_to_preset']:.3f}",
            *(of(found, suffix) for suffix in ("_presets", "_rule")),
            f"{found['quality'] / found['quality_rule']:.3f}",
        ]
        for name in [*SMALL, SANGER]
        if (found := info(name))
    ]
    header = ["trace", "tasks", "risk 5%", "risk 1%", "5%, retries reach the preset", "presets"]
    at_start = [
        [name, pair(found["ours"]), pair(found["ponder"])]
        for name in SMALL[:2]
        if (found := results.info(f"test_at_start[{name}]"))
    ]
    timed = [
        [name, f"{s['killed']:.1%}", f"{s['work_killed']:.1%}", f"{s[key]:.2f}" if key in s else ""]
        for name in TIMED
        for s, key in [(results.info(f"test_time[{name}]"), "core_hours_vs_users")]
    ]
    skewed, deployed = info(SMALL[0]), results.info("test_configuration")
    return "\n\n".join(
        [
            "`kernreg replay TRACE --target memory`, for Sanger with its three sizes as "
            "`--features`. Each cell is used over allocated memory-time, then the share of tasks "
            "that failed; a failed request is doubled. The rule is 1.2 × the process's largest "
            "finished task, and the preset until there is one.",
            markdown_table([*header, "the rule", "5% over the rule"], rows),
            f"Over the four small traces the geometric mean of the last column is "
            f"{mean_ratio(lambda found: found['quality_rule'])}. In ponder-rangeland two clocks "
            "disagree, so that some tasks end before they are submitted. A rule that may use those "
            f"results scores {skewed['clocks'][0]:.3f} there, against our {skewed['quality']:.3f}, "
            f"and the mean is then {mean_ratio(lambda found: found['clocks'][0])}.",
            "The defaults were chosen on rangeland, eager, methylseq and Sanger's first half; "
            "rnaseq and all of Sanger were scored along the way. Sanger's second half alone gives "
            f"{pair(info(SANGER)['later'])} at a risk of 5%, and "
            f"{pair(info(SANGER, RISKS[1])['later'])} at 1%. That trace keeps only successful "
            "attempts, so its presets hold some hindsight; hidden from every task that has a "
            f"history, the whole gives {pair(results.info('test_without_presets')['ours'])} at 5%.",
            "Ponder sizes a task when it is placed. Here ours are sized at each task's start, at a "
            "risk of 5%, beside the first requests that Ponder made as the trace was recorded.",
            markdown_table(["trace", "kernreg", "Ponder"], at_start),
            "A configuration knows less than a replay. With the formulas of `--format nextflow` "
            f"written every 30 days at a risk of 1%, Sanger's last {MONTHS} such periods "
            f"({deployed['tasks']:,} tasks) give {pair(deployed['ours'])}, and their presets "
            f"{pair(deployed['presets'])}.",
            "Time requests at a risk of 5%, with the first five traces in view; sarek is QBiC's.",
            markdown_table(["trace", "killed", "their core-hours", "reserved / presets'"], timed),
        ]
    )
