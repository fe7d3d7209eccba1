"""Actual over expected names the sites and versions that are off, and no others."""

import json

import numpy as np
import pandas as pd
import pytest

import kernreg


def grid(slow_site=1.0, slow_version=1.0, jobs=6000):
    """Costs span decades by event type, and the costly types run mostly at site s0."""
    rng = np.random.default_rng(0)
    production = rng.integers(24, size=jobs)
    kind, version = production % 8, production // 8
    site = np.where((kind > 5) & (rng.random(jobs) < 0.3), 0, rng.integers(12, size=jobs))
    cost = 3.0**kind * rng.lognormal(0, 0.15, jobs)
    cost *= np.where(site == 3, slow_site, 1) * np.where(version == 2, slow_version, 1)
    labels = {"production": production, "event_type": kind, "site": site, "version": version}
    table = pd.DataFrame({name: [f"{name[0]}{n}" for n in codes] for name, codes in labels.items()})
    return table.assign(time_per_event=cost, load=rng.random(jobs))


def standing_out(jobs, **options):
    found = kernreg.analyze(jobs, **options).comparisons["time_per_event"]
    return {each.column: {v.value: v for v in each.values if v.stands_out} for each in found}


def test_a_site_that_only_gets_costly_work_does_not_stand_out():
    assert standing_out(grid()) == {"site": {}, "version": {}}


def test_a_slow_site_stands_out_with_its_share_of_requests_exceeded():
    found = standing_out(grid(slow_site=1.4))
    [(name, site)] = found["site"].items()
    assert (name, site.ratio, found["version"]) == ("s3", pytest.approx(1.4, rel=0.05), {})
    assert site.exceeded > 0.4


def test_a_version_is_not_hidden_by_its_productions():
    assert standing_out(grid(slow_version=1.6))["version"]["v2"].ratio > 1.4


def test_numbers_are_compared_by_tenths():
    jobs = grid()
    jobs["time_per_event"] *= np.where(jobs["load"] > jobs["load"].quantile(0.9), 1.5, 1)
    [label] = standing_out(jobs, compare="Load")["load"]
    assert float(label.split(" to ")[0]) == pytest.approx(0.9, abs=0.02)


def test_the_command_names_the_site(run_cli, tmp_path):
    grid(slow_site=1.4).to_parquet(path := tmp_path / "grid.parquet")
    assert "by site, s3 (1.3" in run_cli("analyze", path).stdout
    [found] = json.loads(run_cli("analyze", path, "--compare", "site", "--json").stdout)[
        "comparisons"
    ]["time_per_event"]
    assert found["exceeded"] == pytest.approx(0.05, abs=0.002)
    assert "cannot compare by 'colour'" in run_cli("analyze", path, "--compare", "colour").stderr
