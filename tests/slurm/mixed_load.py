"""Over 200 jobs of every kind that a lower time limit could harm."""

from local_slurm import run
from slurm_site import OTHER, UNFINISHED, USER, release

USUAL = 18  # seconds; ten times that outlasts the first limit and Slurm's half minute of slack
NAMES = ("steady", "array", "long", "signal", "chain", "steps")
_LONG = f"sleep {10 * USUAL}; srun echo late step"
_TRAP = "trap 'echo signalled; exit 3' USR1; sleep {} & wait"


def history(now):
    """Synthetic: each user has run each name twenty times."""
    return [
        {"job_id": f"{user}{name}{n}", "user": user, "name": name, "state": "completed", "cpus": 1}
        | {"submit": (start := now - 100 * n), "start": start, "end": start + USUAL}
        | {"runtime": USUAL, "requested_time": 6000, "memory": 30 * 2**20}
        for user in (USER, OTHER)
        for name in NAMES
        for n in range(1, 21)
    ]


def submit(site, *common):
    """The ids in a fixed order. Some start at once, and the others when they have been lowered."""
    ids = []
    common += ("--acctg-freq=task=30",)  # hundreds of jobs that poll each second stall the machine
    for user, when in ((USER, "--begin=now"), (OTHER, "--hold")):

        def job(name, body, *options, user=user, when=when, **more):
            ids.append(site.submit(name, body, when, *common, *options, user=user, **more)[0])
            return ids[-1]

        for n in range(8):
            job("steady", f"sleep {USUAL}; echo {n}; exit {n % 4 == 3:d}")
        task = "$SLURM_ARRAY_TASK_ID"
        sleep = f"sleep $(({task} % 70 ? {USUAL} : {10 * USUAL})); echo {task}"
        stepped = job("array", sleep, "--array=0-490:10")
        job("array", f"sleep 3; exit $(({task} == 7))", "--array=1-24%8")
        job("chain", f"echo {task}", "--array=0-70:10", f"--dependency=aftercorr:{stepped}")
        long = job("long", _LONG)
        job("long", _LONG, "--mail-type=TIME_LIMIT_50")
        job("steps", _LONG, "-N2", "-n2")
        if release() >= (24, 5):
            job("steps", _LONG, "--stepmgr")
        for kind in ("afterok", "afternotok", "afterany"):
            job("chain", "echo next", f"--dependency={kind}:{long}")
        for option in ("--signal=B:USR1@600", "--sig=B:USR1@60"):
            job("signal", _TRAP.format(10 * USUAL), option)
            job("signal", _TRAP.format(3 * USUAL), directives=f"#SBATCH {option}")
        # It gets its signal, which Slurm would drop if it were due before a slow launch is over.
        job("signal", _TRAP.format(20 * USUAL), "--signal=B:USR1@60", "-t4")
        # It ends at its user's own limit. A shell would print "Terminated" on some runs only.
        job("long", "exec sleep 900", "-t2")
    return ids


def outcomes(site, ids):
    """By place in `ids` and task: state, exit code and output. None while some are unfinished."""
    fields = "--Format=JobArrayID:20,State:20,exit_code:10"
    rows = run("squeue", "-h", "--array", "--states=all", f"--jobs={','.join(ids)}", fields)
    found = {}
    for job, state, code in map(str.split, rows.stdout.splitlines()):
        if state in UNFINISHED:
            return None
        path, (array, _, task) = site.work / f"slurm-{job}.out", job.partition("_")
        # Slurm's own messages name the job and the time.
        lines = path.read_text().splitlines() if path.exists() else []
        lines = [line for line in lines if not line.startswith(("slurm", "srun:"))]
        found[ids.index(array), task] = state, code if state == "FAILED" else "", lines
    return found
