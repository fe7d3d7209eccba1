"""What in a site's Slurm forbids a lower limit, though the submit hook cannot see it."""

import math
import os
import pwd
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from kernreg.schedulers.slurm.commands import SlurmError, run, seconds
from kernreg.schedulers.slurm.queue import QueuedJob


@dataclass(frozen=True)
class Site:
    """Slurm checks an operator's change against none of these.

    Attributes:
        walls: The longest limit in seconds, by ("partition" | "qos" | "user", name).
        graces: Those keys whose jobs get a GraceTime when preempted. It ends at the job's limit.
        horizon: In seconds since 1970, the next start of a maintenance, or end of a reservation
            that draws jobs in. Slurm must see that a job would reach beyond it.
        forbids: The reason why no limit at all may be lowered.
        reruns: Whether slurmctld runs our epilog.
    """

    walls: Mapping[tuple[str, str], float] = field(default_factory=dict)
    graces: frozenset[tuple[str, str]] = frozenset()
    horizon: float = math.inf
    forbids: str = ""
    reruns: bool = False

    @classmethod
    def read(cls) -> Self:
        """Ask Slurm."""
        rows = [("qos", *row) for row in _accounts("qos", "Name,MaxWall,GraceTime")]
        of_qos = {name: (wall, grace) for _, name, wall, grace in rows}
        rows += [("user", user, wall, "") for user, wall in _accounts("assoc", "User,MaxWall")]
        for each in _shown("partition"):
            name = each["PartitionName"]
            rows.append(("partition", name, each["MaxTime"], each["GraceTime"]))
            rows.append(("partition", name, *of_qos.get(each["QoS"], ("", ""))))
        walls: dict[tuple[str, str], float] = {}
        for kind, name, wall, _ in rows:
            walls[kind, name] = min(seconds(wall) or math.inf, walls.get((kind, name), math.inf))
        graces = frozenset((kind, name) for kind, name, _, grace in rows if grace.strip("0:"))
        ends = [
            float(each["StartTime" if "MAINT" in each["Flags"] else "EndTime"])
            for each in _shown("reservation")
            if "MAGNETIC" in each.get("Flags", "")
            or ("MAINT" in each.get("Flags", "") and each["State"] == "INACTIVE")
        ]
        config = run("scontrol", "show", "config")
        # A step manager keeps the end time of the launch. Users' own defaults may hold a --signal.
        forbids = re.search(
            r"^(?:SlurmctldPar|CliFilterPlu).*(stepmgr|user_defaults)", config, re.M
        )
        epilogs = map(Path, re.findall(r"^EpilogSlurmctld\S* += (/.*)", config, re.M))
        reruns = any(
            os.access(p, os.R_OK | os.X_OK) and b"kernreg" in p.read_bytes() for p in epilogs
        )
        return cls(
            walls, graces, min(ends, default=math.inf), forbids[1] if forbids else "", reruns
        )

    def keeps(self, job: QueuedJob, own: float, end: float) -> str:
        """Why a job keeps its `own` limit, with which it could run until `end`; or ""."""
        places = [("partition", name) for name in job.partition.split(",")]
        places += [*(("qos", name) for name in job.qos.split(",")), ("user", job.user)]
        if own > min(self.walls.get(place, math.inf) for place in places):
            return "limit"
        if end > self.horizon or job.reservation:
            return "reservation"
        return "grace" if self.graces.intersection(places) else self.forbids


def require_administrator() -> None:
    """Raise unless this process may raise a running job's limit, and write its AdminComment."""
    uid = os.geteuid()
    if uid == 0 or re.search(
        rf"^SlurmUser += .*\({uid}\)", run("scontrol", "show", "config"), re.M
    ):
        return
    user = pwd.getpwuid(uid).pw_name
    if "Administrator" not in run("sacctmgr", "-nP", "show", "user", user, "format=AdminLevel"):
        raise SlurmError(f"{user} may not raise limits: run this as Slurm's SlurmUser, or as root")


def _accounts(entity: str, fields: str) -> list[list[str]]:
    lines = run("sacctmgr", "-nP", "show", entity, f"format={fields}").splitlines()
    return [line.split("|") for line in lines]


def _shown(entity: str) -> list[dict[str, str]]:
    lines = run("scontrol", "--all", "--oneliner", "show", entity, SLURM_TIME_FORMAT="%s")
    return [dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines.splitlines() if "=" in line]
