"""Who is killed, as a table for the terminal."""

from collections.abc import Mapping

from kernreg.cli.output import print_table

_COLUMNS = {
    "killed": "jobs",
    "work_killed": "core-hours",
    "killed_short": "under 1 h",
    "killed_medium": "1 to 12 h",
    "killed_long": "longer",
    "worst_user_killed": "worst user",
}


def print_kills(rows: Mapping[str, Mapping[str, float]]) -> None:
    """A row for each set of `kill_shares`."""
    keys = [key for key in _COLUMNS if any(key in shares for shares in rows.values())]
    print_table(
        ["killed, as a share of", *(_COLUMNS[key] for key in keys)],
        [
            [name, *(f"{shares[key]:.1%}" if key in shares else None for key in keys)]
            for name, shares in rows.items()
        ],
    )
