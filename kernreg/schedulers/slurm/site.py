"""What a site's Slurm would hold against a job's own time limit, beyond the partition's."""

import math
import os
import pwd
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from kernreg.schedulers.slurm.commands import SlurmError, run, seconds


@dataclass(frozen=True)
class SiteLimits:
    """An operator's raise is not checked against these, so we check before lowering.

    Attributes:
        qos, users: MaxWall in seconds by name; for a user, the least of their associations.
        maintenance: The start of the next maintenance reservation, in seconds since 1970.
    """

    qos: Mapping[str, float] = field(default_factory=dict)
    users: Mapping[str, float] = field(default_factory=dict)
    maintenance: float | None = None

    @classmethod
    def read(cls) -> Self:
        """Ask Slurm."""
        text = run("scontrol", "--oneliner", "show", "reservation", SLURM_TIME_FORMAT="%s")
        starts = re.findall(r" StartTime=(\d+) .* Flags=\S*MAINT.* State=INACTIVE", text)
        first = min(map(float, starts), default=None)
        return cls(_max_wall("qos", "Name"), _max_wall("association", "User"), first)

    def allow(self, user: str, qos: list[str], limit: float, now: float) -> bool:
        """Whether a job with this limit in seconds would be accepted, and could start `now`."""
        walls = [self.users.get(user, math.inf), *(self.qos.get(name, math.inf) for name in qos)]
        return limit <= min(walls) and not self.in_maintenance(now + limit)

    def in_maintenance(self, end: float) -> bool:
        """Whether a job that ends then would run into the next maintenance."""
        return self.maintenance is not None and end > self.maintenance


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


def _max_wall(entity: str, key: str) -> dict[str, float]:
    walls: dict[str, float] = {}
    for line in run("sacctmgr", "-nP", "show", entity, f"format={key},MaxWall").splitlines():
        name, _, text = line.partition("|")
        if name and (wall := seconds(text)) is not None:
            walls[name] = min(wall, walls.get(name, wall))
    return walls
