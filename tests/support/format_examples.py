"""One small invented file for each format."""

# ruff: noqa: E501

import json

import pandas as pd

KIB, MIB, GIB = 2**10, 2**20, 2**30


def values(column):
    """A column as a list, with None for whatever is missing."""
    return [None if pd.isna(value) else value for value in column]


def fields(table, row, *names):
    return values(table.iloc[row][list(names)])


PLAIN = """machine,task,size,ratio,runtime
m1,align a,1862380,0.5,347.192
m2,sort,29105,1.25,12.5
m1,align a,512,,1500.25
m2,café,77000,12.125,88.0
"""

JOBS = """job_id,user,submit,runtime,memory,state,site
1,ann,2024-03-01 10:00:00,120.5,2048000,completed,north
2,bob,2024-03-14 11:00:00,1300.25,,failed,south
3,ann,2024-03-15 12:30:00,3600,4096000,timeout,north
"""

SACCT = """JobID|JobName|User|Submit|Start|Elapsed|TotalCPU|State|MaxRSS|NTasks|ReqMem|NCPUS|Timelimit
11|fit|ann|2024-03-13T10:00:00|2024-03-13T10:01:00|00:10:00|39:00.500|COMPLETED|||1Gc|4|01:00:00
11.batch|batch||2024-03-13T10:01:00|2024-03-13T10:01:00|00:10:00|00:00.500|COMPLETED|300M|1||4|
11.0|solver||2024-03-13T10:01:00|2024-03-13T10:01:00|00:09:00|39:00.000|COMPLETED|200M|4||4|
12_3|scan|bob|2024-03-14T10:00:00|2024-03-14T10:00:00|1-00:00:09|23:00:00|TIMEOUT|||2G|1|1-00:00:00
12_3.batch|batch||2024-03-14T10:00:00|2024-03-14T10:00:00|1-00:00:09|23:00:00|CANCELLED|1.50G|1||1|
"""

SACCT_FIXED = """JobID           JobName     MaxRSS    Elapsed      State
------------ ---------- ---------- ---------- ----------
21           long_name+              00:05:00 OUT_OF_ME+
21.batch          batch      4096K   00:05:00 OUT_OF_ME+
123456789         a b c              00:01:00 CANCELLED+
123456789.e+     extern          0   00:01:00  COMPLETED
123456789.0         run         2M   00:01:00  CANCELLED
"""

XDMOD = (
    "31|31|tiny|main|normal|physics|staff|100|ann|1000|2024-03-13T10:00:00|2024-03-13T10:00:00|"
    "2024-03-13T10:00:05|2024-03-13T10:01:05|00:01:00|0:0|COMPLETED|2|8|8|2147484648Mn|"
    "cpu=8,node=2|cpu=8,node=2|02:00:00|node[1-2]|cut|paste\n"
)


def _set(number):
    return {"set": number is not None, "infinite": False, "number": number or 0}


SACCT_JOB = {
    "job_id": 43,
    "array": {"job_id": 40, "task_id": _set(0)},
    "user": "ann",
    "name": "scan",
    "allocation_nodes": 2,
    "state": {"current": ["COMPLETED"]},
    "required": {"CPUs": 4, "memory_per_cpu": _set(500), "memory_per_node": _set(None)},
    "time": {
        "submission": 1700000000,
        "start": 1700000060,
        "end": 1700000660,
        "elapsed": 600,
        "limit": _set(30),
        "total": {"seconds": 1100, "microseconds": 500000},
    },
    "steps": [
        {"tasks": {"count": n}, "tres": {"requested": {"max": [{"type": "mem", "count": size}]}}}
        for n, size in ((1, 3 * MIB), (4, MIB))
    ],
}
SACCT_JSON = json.dumps({"meta": {"plugin": {}}, "jobs": [SACCT_JOB], "errors": []}, indent=1)

CONDOR = """ClusterId = 8
ProcId = 1
Owner = "bob"
QDate = 1700000500
JobStatus = 4
ExitCode = 1
CommittedTime = 50
RequestMemory = ifThenElse(MemoryUsage =!= undefined, MemoryUsage, 1)

ClusterId = 7
ProcId = 0
Owner = "ann"
Cmd = "/home/ann/bin/simulate"
QDate = 1700000000
JobStatus = 2
jobstatus = 4
ExitBySignal = false
CommittedTime = 900
RemoteUserCpu = 800.0
RemoteSysCpu = 5.5
ResidentSetSize = 2500
ResidentSetSize_RAW = 2048
RequestMemory = 100
"""

SWF = """; Version: 2.2
; UnixStartTime: 1700000000
1 0 10 100 4 90.5 1000 4 200 2000 1 7 2 5 1 1 -1 -1
2 50 -1 0 0 -1 -1 8 300 -1 5 8 2 -1 1 1 -1 -1
"""

NEXTFLOW = (
    "task_id\thash\tname\tstatus\tsubmit\tduration\trealtime\t%cpu\tpeak_rss\tmemory\ttime\n"
    "1\t0a/1b2c3d\tQC:trim (a (1))\tCOMPLETED\t2024-06-25 08:02:53.250\t2d\t1d 2h 3m 4s\t50.0%\t"
    "261.5 MB\t4 GB\t2d\n"
    "2\t4e/5f6a7b\tQC:trim (b)\tCACHED\t2024-06-25 08:02:54.000\t9s\t350ms\t200.0%\t0\t-\t-\n"
)

SNAKEMAKE = (
    "s\th:m:s\tmax_rss\tmax_vms\tmean_load\tcpu_time\n"
    "93784.5\t1 day, 2:03:04\t100.25\t200.5\t90.1\t11.25\n"
    "0.5\t0:00:00\tNA\t-\t0\t0.25\n"
)

JSON_LINES = (
    '{"job_id": 1, "user": "ann", "runtime": 12.5}\n{"job_id": 2, "tags": ["a"], "cpus": 4}\n'
)


def report(**changes):
    parameters = {
        "CPUTIME": "900.0",
        "ExecTime": "1000.5",
        "WNMEMORY": "2000.0",
        "WNCPUHS06": "10.0",
        "Production": "00000123",
        "DiracJobId": "77",
        "Name": "00000123_00000001_1",
        "JobStart": "2012-05-13 10:00",
        "JobEnd": "2012-05-13 10:17",
        "Location": "LCG.Genève",
        "ProgramName": "Brunel",
        "ProgramVersion": "v43r2",
        "NumberOfEvents": "450",
        **changes,
    }
    lines = "".join(
        f'  <TypedParameter Name="{name}" Type="Info" Value="{value}"/>\n'
        for name, value in parameters.items()
    )
    return (
        '<?xml version="1.0" encoding="windows-1252"?>\n<!DOCTYPE Job SYSTEM "book.dtd">\n'
        f'<Job ConfigName="LHCb">\n{lines}  <InputFile Name="/in.raw"/>\n'
        '  <OutputFile Name="/out.dst"><Parameter Name="FileSize" Value="5"/></OutputFile>\n</Job>\n'
    ).encode("cp1252")


BOOKKEEPING_TABLE = """DIRACJOBID,RUNNUMBER,TCK,PROGRAMNAME,CPUTIME,WNCPUHS06,WNMEMORY,NUMBEROFEVENTS,EVENTINPUTSTAT
1,114000,0x00790038,Brunel,7000,10,1000,50000,50001
2,114001,None,Brunel,9000,0,1000,60000,60000
3,-1,-2,Brunel,9000,12,1000,0,60000
4,114001,0x00790038,Brunel,,,,,70000
"""

TEXT_FILES = {
    "plain": PLAIN,
    "jobs": JOBS,
    "sacct": SACCT,
    "sacct fixed": SACCT_FIXED,
    "xdmod": XDMOD,
    "sacct json": SACCT_JSON,
    "condor": CONDOR,
    "swf": SWF,
    "nextflow": NEXTFLOW,
    "snakemake": SNAKEMAKE,
    "json lines": JSON_LINES,
    "bookkeeping table": BOOKKEEPING_TABLE,
}
