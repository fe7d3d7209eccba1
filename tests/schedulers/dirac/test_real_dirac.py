"""Our JDL and the plug-in, through DIRAC's and LHCbDIRAC's own code: `make test-dirac`."""

import sys
from unittest.mock import MagicMock

import dirac_imports
import pytest
from lhcb_productions import EVENT_TYPE, MIB, fitted, metadata, tasks

from kernreg import Policy, read_jobs
from kernreg.formats.requests import dirac
from kernreg.jobs.requests.making import Request

dirac_imports.require(9)

from DIRAC import S_OK, gConfig  # noqa: E402
from DIRAC.Core.Base.AgentModule import AgentModule  # noqa: E402
from DIRAC.Core.Base.private.ModuleLoader import ModuleLoader  # noqa: E402
from DIRAC.Core.Utilities.ClassAd.ClassAdLight import ClassAd  # noqa: E402
from DIRAC.Core.Utilities.JDL import jdlToBaseJobDescriptionModel, loadJDLAsCFG  # noqa: E402
from DIRAC.WorkloadManagementSystem.Utilities import ParametricJob  # noqa: E402
from diraccfg import CFG  # noqa: E402

AGENT = "Transformation/SizingTaskAgent"
CONFIGURATION = """
Operations
{{
  Defaults
  {{
    JobDescription
    {{
      AllowedJobTypes = User, MCSimulation, DataReconstruction
    }}
  }}
}}
Resources
{{
  Sites
  {{
  }}
}}
Systems
{{
  Transformation
  {{
    Agents
    {{
      SizingTaskAgent
      {{
        HandlerPath = kernreg/schedulers/dirac/SizingTaskAgent.py
        KernregModel = {model}
      }}
    }}
  }}
}}
"""


@pytest.fixture(scope="module", autouse=True)
def model(tmp_path_factory):
    path = fitted(tmp_path_factory.mktemp("dirac") / "model")
    gConfig.loadCFG(CFG().loadFromBuffer(CONFIGURATION.format(model=path)))
    return path


def accepted(jdl):
    """What JobManager.submitJob does with a description, up to its database."""
    assert loadJDLAsCFG(jdl)["OK"]
    ad = ClassAd(jdl)
    parametric = ParametricJob.getParameterVectorLength(ad)["Value"]
    jobs = ParametricJob.generateParametricJobs(ad)["Value"] if parametric else [jdl]
    answers = [jdlToBaseJobDescriptionModel(ClassAd(job)) for job in jobs]
    if refusals := [answer["Message"] for answer in answers if not answer["OK"]]:
        raise ValueError(refusals[0])
    return [answer["Value"] for answer in answers]


def whole(attributes):
    return f'[Executable = "run.sh";\n{attributes}\n]'


@pytest.mark.parametrize("job_id", ["17", "a, b = {c} # 'é'"])
def test_our_attributes_are_parsed_and_valid(job_id):
    request = Request(job_id, memory=2500.5 * MIB, cpu_work=17_999.2, high_memory=True, queue="Big")
    (job,) = accepted(whole(dirac.document([request])))
    assert (job.cpuTime, job.tags, job.extraFields["MinRAM"]) == (18_000, {"Big"}, 2501)
    assert "MaxRAM" not in job.extraFields


@pytest.mark.filterwarnings("ignore::kernreg.DataWarning")
@pytest.mark.parametrize(("work", "bound"), [(5.0, 100), (2e6, 500_000)])
def test_dirac_rejects_cpu_time_unless_it_is_within_our_default_bounds(work, bound):
    requests = [Request("1", cpu_work=work)]
    with pytest.raises(ValueError, match="out of bounds"):
        accepted(whole(dirac.document(requests)))
    bounded = dirac.within_bounds(requests, dirac.cpu_work_bounds(Policy()))
    assert accepted(whole(dirac.document(bounded)))[0].cpuTime == bound


@pytest.mark.parametrize("events", [1, 500, 100_000])
def test_what_the_request_command_prints_is_accepted(run_cli, model, events):
    job = ("--set=job_type=MCSimulation", "--set=production=111", f"--set=events={events}")
    (found,) = accepted(whole(run_cli("request", model, *job, "--format=dirac").stdout))
    assert 1500 < found.extraFields["MinRAM"] < 2000


def workflow(job_type, events):
    """The body of a production, as LHCbDIRAC's own client makes it."""
    from LHCbDIRAC.ProductionManagementSystem.Client.Production import Production

    production = Production()
    production.setJobParameters({"Type": job_type, "CPUTime": 400_000})
    production.setParameter("eventType", "string", EVENT_TYPE, "")
    production.setParameter("numberOfEvents", "string", str(events), "")
    blank = "ExtraPackages ExtraOptions EventTimeout OptionsFormat DDDB CONDDB DQTag mcTCK"
    step = dict.fromkeys([*blank.split(), "OptionFiles", "ProcessingPass", "SystemConfig"], "")
    step |= {"ApplicationName": "Gauss", "ApplicationVersion": "v56r8", "StepId": 1}
    step |= {"StepName": "Sim", "Visible": "Y", "isMulticore": "N", "visibilityFlag": []}
    step |= {"fileTypesIn": [], "fileTypesOut": ["SIM"]}
    production.addApplicationStep(step, modulesList=["GaudiApplication"])
    return production.LHCbJob.workflow.toXML()


@pytest.fixture
def submit(monkeypatch):
    """Runs the agent's step from tasks to jobs, and gives what JobManager would accept."""
    from DIRAC.ConfigurationSystem.Client import PathFinder

    loader = ModuleLoader("Agent", PathFinder.getAgentSection)
    assert loader.loadModule(AGENT)["OK"]
    agent = loader.getModules()[AGENT]["classObj"](AGENT, AGENT)
    assert isinstance(agent, AgentModule)
    bookkeeping = MagicMock()
    bookkeeping().getFileMetadata = lambda lfns: S_OK({"Successful": metadata(lfns)})
    monkeypatch.setattr(sys.modules[type(agent).__module__], "BookkeepingClient", bookkeeping)

    def run(production, body, some, bulk):
        agent.bulkSubmissionFlag, jobs = bulk, []
        clients = agent._getClients()
        manager = clients["TaskManager"].manager
        manager.outputDataModule = ""  # it would ask Bookkeeping for the output's names
        manager._handleDestination = lambda task: ["ANY"]
        manager.updateDBAfterTaskSubmission = lambda submitted: S_OK()

        def submit_job(jdl, description):
            found = accepted(f"[{jdl}]")
            jobs.extend(found)
            return S_OK(list(range(len(found))) if bulk else 1)

        manager.submissionClient = MagicMock(submitJob=submit_job)
        answer = agent._prepareAndSubmitAndUpdateTasks(production, body, some, "ann", "mc", clients)
        assert answer["OK"], answer
        return [(job.cpuTime, int(job.extraFields.get("MinRAM", 0))) for job in jobs]

    return run


@pytest.mark.parametrize("bulk", [False, True])
def test_the_agent_sizes_simulation(submit, bulk):
    jobs = submit(111, workflow("MCSimulation", 500), tasks(111, "", ""), bulk)
    assert len(jobs) == 2
    assert all(100_000 < work < 125_000 and ram in (1792, 2048) for work, ram in jobs)


@pytest.mark.parametrize("bulk", [False, True])
def test_the_agent_sizes_each_task_by_its_inputs(submit, bulk):
    some = tasks(222, "/lhcb/a", "/lhcb/a;/lhcb/b", "/lhcb/lost")
    (one, _), (two, _), (lost, ram) = submit(222, workflow("DataReconstruction", -1), some, bulk)
    assert (two, lost) == (pytest.approx(2 * one, abs=1), 400_000)
    assert 100_000 < one < 125_000
    assert ram > 3000


@pytest.mark.parametrize("bulk", [False, True])
def test_without_a_model_the_jobs_are_submitted_as_they_were(submit, model, bulk):
    hidden = model.rename(model.with_name("hidden"))
    try:
        assert submit(111, workflow("MCSimulation", 500), tasks(111, ""), bulk) == [(400_000, 0)]
    finally:
        hidden.rename(model)


@pytest.mark.filterwarnings("error::kernreg.DataWarning")
def test_a_report_as_lhcbdirac_writes_it(tmp_path):
    from LHCbDIRAC.Core.Utilities.BookkeepingJobInfo import BookkeepingJobInfo

    report = BookkeepingJobInfo(ConfigName="MC", ConfigVersion="2026", Date="", Time="")
    report.typed_parameters = report.TypedParameters(
        CPUTIME="8000.0",
        ExecTime="1100.0",
        WNMEMORY="2048.0",
        WNCPUHS06="20",
        WNMJFHS06="7",
        NumberOfProcessors="8",
        NumberOfEvents="400",
        DiracJobId="5",
        Location="LCG.Genève.ch",
        JobType="MCSimulation",
    )
    file = dict.fromkeys(["Name", "TypeName", "TypeVersion", "CreationDate", "MD5Sum", "Guid"], "")
    report.output_files = [report.OutputFile(**file, FileSize="9", EventTypeId=EVENT_TYPE)]
    (tmp_path / "report.xml").write_bytes(report.to_xml())
    job = read_jobs(tmp_path / "report.xml").iloc[0]
    assert (job.site, job.event_type, job.cpus) == ("LCG.Genève.ch", EVENT_TYPE, 8)
    assert (job.time_per_event, job.memory) == (400, 2 * MIB)


def test_every_state_of_a_dirac_job_is_known(tmp_path):
    from DIRAC.WorkloadManagementSystem.Client.JobStatus import JOB_FINAL_STATES, JOB_STATES

    rows = "".join(f"{number},{state}\n" for number, state in enumerate(JOB_STATES))
    (tmp_path / "jobs.csv").write_text("JobID,Status\n" + rows)
    states = dict(zip(JOB_STATES, read_jobs(tmp_path / "jobs.csv").state, strict=True))
    ended = {theirs for theirs, ours in states.items() if ours not in ("pending", "running")}
    assert ended == {*JOB_FINAL_STATES, "Deleted", "Stalled"}
