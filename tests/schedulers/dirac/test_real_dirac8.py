"""`--format dirac8` through DIRAC 8's own manifest and scheduling: `make test-dirac`."""

import dirac_imports
import pytest

from kernreg.formats.requests import dirac8
from kernreg.jobs.requests.making import Request

dirac_imports.require(8)


@pytest.mark.parametrize(("work", "clamped"), [(5, 100), (17_999.2, 18_000), (2e6, 500_000)])
def test_cpu_time_is_clamped_and_memory_becomes_a_tag(work, clamped):
    from DIRAC.WorkloadManagementSystem.Client.JobState.JobManifest import JobManifest
    from DIRAC.WorkloadManagementSystem.Executor.JobScheduling import JobScheduling

    attributes = dirac8.document([Request("1", memory=2.5 * 2**30, cpu_work=work, queue="Big")])
    manifest = JobManifest()
    owner = 'OwnerName = "ann"; OwnerDN = "/CN=ann"; OwnerGroup = "mc"; DIRACSetup = "Test";'
    assert manifest.load(f"[{owner}\n{attributes}]")["OK"]
    assert manifest.check()["OK"]
    assert manifest.getOption("CPUTime", 0) == clamped
    assert set(JobScheduling._getTagsFromManifest(None, manifest)) == {"3GB", "Big"}
