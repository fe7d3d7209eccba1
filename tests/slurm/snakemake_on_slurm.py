"""Snakemake through its Slurm executor, under a profile and under the callables."""

import os
import shutil
import subprocess
import sys

import numpy as np
from hosting import KERNREG, ROOT
from local_slurm import as_user, run
from slurm_site import OTHER
from workflow_logs import MB, tasks

from kernreg import JobPredictor
from kernreg.schedulers.slurm.accounting import read_accounting

SNAKEMAKE = ROOT / ".venv" / "snakemake" / "bin" / "snakemake"
SNAKEFILE = """
from kernreg.schedulers.snakemake import mem_mb, runtime

rule fold:
    input: "reads"
    output: "out"
    resources: RESOURCES
    shell: "sleep 4; echo {resources.mem_mb} {resources.runtime} > {output}"
"""
WAYS = {
    "profile": ("mem_mb=8000, runtime=90", "--workflow-profile", "."),
    "callable": ('mem_mb=mem_mb("../model", 8000), runtime=runtime("../model", 90)',),
}


def start_workflows(site):
    """Start both. The function that is returned waits for them, and checks."""
    log = tasks(np.linspace(MB / 2, 2 * MB, 9), "fold", requested_memory=8000 * MB)
    JobPredictor().observe(log).save(model := site.work / "model")
    model.chmod(0o644)
    profile = run(KERNREG, "request", model, "--by", "name", "--format", "snakemake").stdout
    # Snakemake's own environment borrows kernreg and its dependencies from ours.
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    runs = {}
    for way, (resources, *options) in WAYS.items():
        (folder := site.work / way).mkdir()
        (folder / "Snakefile").write_text(SNAKEFILE.replace("RESOURCES", resources))
        (folder / "config.yaml").write_text(profile)
        (folder / "reads").write_bytes(bytes(MB))
        shutil.chown(folder, OTHER)
        own = {"HOME": folder, "XDG_CACHE_HOME": folder, "USER": OTHER, "PYTHONPATH": paths}
        own |= {"SBATCH_ACCTG_FREQ": "task=1"}  # so that the limit is enforced
        command = [SNAKEMAKE, "--executor=slurm", "-j1", "--retries=0", "--latency-wait=60"]
        command += ["--slurm-no-account", "--slurm-init-seconds-before-status-checks=10", *options]
        with (folder / "log").open("w") as file:
            runs[folder] = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | own,
                stdout=file,
                stderr=file,
                **as_user(OTHER),
            )

    def check():
        for folder, process in runs.items():
            assert process.wait(900) == 0, [log.read_text() for log in folder.rglob("*.log")]
            # The task needs 31 MB, and gets the floor.
            assert (folder / "out").read_text().split() == ["500", "5"]
        jobs = read_accounting(f"--user={OTHER}")
        peaks = jobs["memory"][jobs["requested_memory"] == 500 * 2**20]
        assert len(peaks) == 2 and 100 * MB < peaks.max() < 450 * MB

    return check
