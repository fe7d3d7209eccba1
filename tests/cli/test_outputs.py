"""No output replaces an input, whichever option names it, and none is open to all users."""

import os
import stat
from pathlib import Path

import pytest
from job_logs import busy_log

from kernreg import InputError, JobPredictor, Policy


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    log = busy_log(60)
    log.to_csv("logs/a.csv", index=False)
    log[["user"]].drop_duplicates().assign(group="g").to_csv("groups.csv", index=False)
    Path("policy.toml").write_text('min_time = "1m"')
    Path("link.csv").symlink_to("logs/a.csv")
    JobPredictor().observe(log).save("site.model")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "replay logs/a.csv --predictions logs/a.csv",
        "replay logs --predictions link.csv",
        "replay logs --policy policy.toml --report policy.toml",
        "usage logs -o logs/a.csv",
        "usage logs --model site.model --report site.model",
        "usage logs --join groups.csv -o groups.csv",
        "fit logs -o logs/../logs/a.csv",
        "fit logs --policy policy.toml -o policy.toml",
        "fit link.csv --join groups.csv -o groups.csv",
        "predict site.model link.csv -o logs/a.csv",
        "update site.model logs -o logs/a.csv",
        "analyze logs --report logs/a.csv",
        "score site.model logs --report logs/a.csv",
    ],
)
def test_an_input_is_refused_as_an_output(command, run_cli):
    before, outcome = contents(), run_cli(*command.split())
    assert outcome.exit_code == 2 and "also an input" in outcome.stderr
    assert contents() == before


def test_a_model_may_lie_among_its_logs(run_cli):
    for _ in range(2):
        assert run_cli("fit", "logs", "-o", "logs/site.model").exit_code == 0


@pytest.mark.parametrize(
    "command",
    [
        "fit logs/a.csv --target runtime --method mle --by user -o out",
        "usage logs -o out",
        "usage logs --report out",
        "predict site.model logs/a.csv -o out",
    ],
)
def test_what_may_hold_names_is_private(command, run_cli):
    before = os.umask(0o022)
    try:
        assert run_cli(*command.split()).exit_code == 0
    finally:
        os.umask(before)
    assert stat.S_IMODE(os.stat("out").st_mode) == 0o640


@pytest.mark.parametrize(
    ("setting", "remedy", "meant"),
    [
        ("[queues.a]\nmax_time = {}", 240, ("m", 4 * 3600)),
        ("[queues.a]\nmax_time = {}", 2880, ("m", 48 * 3600)),
        ("[queues.a]\nmax_memory = {}", 180000, ("M", 180000 * 2**20)),
        ("[queues.a]\nmax_memory_per_cpu = {}", 4000, ("M", 4000 * 2**20)),
    ],
)
def test_a_policy_in_a_schedulers_units_is_refused(setting, remedy, meant):
    path, written = Path("policy.toml"), f'"{remedy}{meant[0]}"'
    for bare in (remedy, f'"{remedy}"'):
        path.write_text(setting.format(bare))
        with pytest.raises(InputError, match=f"write {written}"):
            Policy.read(path)
    for right in (written, meant[1]):
        path.write_text(setting.format(right))
        assert min(Policy.read(path).queues["a"]) == meant[1]
