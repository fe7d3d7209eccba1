"""`--format dirac8` and the task manager, through DIRAC 8's own code: `make test-dirac`."""

from unittest.mock import MagicMock

import dirac_imports
import pytest
from lhcb_productions import fitted, tasks

from kernreg.formats.requests import dirac8
from kernreg.jobs.requests.making import Request
from kernreg.schedulers.dirac.sizing import TaskSizer
from kernreg.schedulers.dirac.task_manager import SizingTaskManager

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


@pytest.mark.parametrize("bulk", [False, True])
def test_the_agents_call_sizes_the_tasks(tmp_path, bulk):
    from DIRAC import S_OK
    from DIRAC.Core.Utilities.ClassAd.ClassAdLight import ClassAd
    from DIRAC.Interfaces.API.Job import Job
    from DIRAC.TransformationSystem.Agent.TaskManagerAgentBase import TaskManagerAgentBase
    from DIRAC.TransformationSystem.Client.WorkflowTasks import WorkflowTasks
    from DIRAC.WorkloadManagementSystem.Utilities.ParametricJob import generateParametricJobs

    job, ads = Job(), []
    job.setExecutable("/bin/true")
    job._addJDLParameter("JobType", "MCSimulation")
    job._addJDLParameter("numberOfEvents", "500")
    job._addJDLParameter("MaxRAM", "8")

    def submit_job(jdl, description):
        ad = ClassAd(f"[{jdl}]")
        ads.extend(map(ClassAd, generateParametricJobs(ad)["Value"]) if bulk else [ad])
        return S_OK([1, 2] if bulk else 1)

    manager = WorkflowTasks(MagicMock(), submissionClient=MagicMock(submitJob=submit_job))
    manager._handleDestination = lambda task: ["ANY"]
    manager.updateDBAfterTaskSubmission = lambda submitted: S_OK()
    clients = {"TaskManager": SizingTaskManager(manager, TaskSizer(fitted(tmp_path / "model")))}
    arguments = 111, job.workflow.toXML(), tasks(111, "", ""), "ann", "/CN=ann", "mc", clients
    agent = MagicMock(bulkSubmissionFlag=bulk)
    assert TaskManagerAgentBase._prepareAndSubmitAndUpdateTasks(agent, *arguments)["OK"]
    assert [ad.getAttributeInt("MaxRAM") for ad in ads] == [2, 2]
    assert all(100_000 < ad.getAttributeInt("CPUTime") < 125_000 for ad in ads)
