import shutil
import subprocess

import pytest

from kernreg import JobPredictor


@pytest.fixture
def install(run_cli, tmp_path):
    model = tmp_path / 'a "50%" $ite.model'
    JobPredictor().save(model)
    return lambda *options: run_cli("slurm", "install", model, "-o", tmp_path / "etc", *options)


def test_the_default_only_advises_and_our_own_files_are_replaced(install, tmp_path):
    hook = tmp_path / "etc" / "job_submit.lua"
    assert install().exit_code == 0 and 'MODE = "advise"' in hook.read_text()
    assert install("--mode", "apply", "--socket", '/run/a"b').exit_code == 0
    assert 'MODE = "apply"' in hook.read_text() and '"/run/a\\034b"' in hook.read_text()
    assert '/a \\"50%%\\" $$ite.model"' in (tmp_path / "etc" / "kernreg.service").read_text()


def test_memory_is_lowered_only_on_demand(install, tmp_path):
    hook = tmp_path / "etc" / "job_submit.lua"
    for options in ([], ["--keep-memory"]):
        install("--mode", "apply", *options)
        assert "LOWER_MEMORY = false" in hook.read_text()
    assert "EpilogSlurmctld=" in install("--mode", "apply", "--lower-memory").stdout
    assert "LOWER_MEMORY = true" in hook.read_text()


def test_a_sites_own_hook_is_left_alone(install, saved):
    hook = saved("-- ours\n", "etc/job_submit.lua")
    outcome = install()
    assert outcome.exit_code == 2 and "dofile" in outcome.stderr
    assert hook.read_text() == "-- ours\n" and list(hook.parent.iterdir()) == [hook]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--mode", "lower"], "advise, apply, time-min"),
        (["--socket", "/" + "s" * 200], "at most 107 bytes"),
        (["--lower-memory"], "needs --mode apply"),
        (["--user", "a\nb"], "not a user's name"),
    ],
)
def test_bad_options_write_nothing(install, tmp_path, options, cause):
    assert cause in install(*options).stderr and not (tmp_path / "etc").exists()


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_units(install, tmp_path):
    install("--mode", "apply")
    units = list((tmp_path / "etc").glob("*.service"))
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert len(units) == 2 and "kernreg" not in done.stderr + done.stdout
