"""What `fit` and `update` say about a model, for machines and for people."""

from typing import Any

from kernreg.cli.kill_text import print_kills
from kernreg.cli.output import figure, print_table, say
from kernreg.common.text import escaped

_GROUPS_SHOWN = 20


def print_summary(summary: dict[str, Any], target: str | None) -> None:
    """Print a summary for people."""
    if "targets" in summary:
        _print_jobs(summary)
        return
    say(
        f"Fitted {escaped(target)} on {summary['rows']:,} rows with the {summary['method']} method."
    )
    say(f"Features: {escaped(', '.join(summary['features'])) or 'none'}")
    if "groups" in summary:
        _print_groups(summary)
    elif "weights" in summary:
        _print_kernel(summary)
    elif "theta" in summary:
        say(f"Intercept: {figure(summary['intercept'])}\n")
        rows = [
            (n, t or "dropped", summary["coefficients"][n]) for n, t in summary["theta"].items()
        ]
        print_table(["feature", "theta", "coefficient"], rows)
    elif "std" in summary:
        say(f"Mean {figure(summary['mean'])}, standard deviation {figure(summary['std'])}")


def _print_kernel(summary: dict[str, Any]) -> None:
    say(f"Kernel: {summary['kernel']}, bandwidth {figure(summary['bandwidth'])}")
    smoothed = "the log of the target" if summary["log_target"] else "the target"
    say(f"Smoothing {smoothed}, {'around a trend' if summary['trend'] else 'with no trend'}.\n")
    weights = sorted(summary["weights"].items(), key=lambda item: -item[1])
    rows = [(name, w, "log" if name in summary["log_features"] else "") for name, w in weights]
    print_table(["feature", "weight", "scale"], rows)
    together = " (identical rows left out together)" * (summary["leave_out"] == "duplicates")
    say(
        f"\nLeave-one-out RMSE: {figure(summary['loo_rmse'])}, against "
        f"{figure(summary['mean_rmse'])} for the plain mean{together}"
    )


def _print_groups(summary: dict[str, Any]) -> None:
    groups = sorted(summary["groups"].items(), key=lambda item: -item[1]["rows"])
    titles = {
        "rows": "rows",
        "bandwidth": "bandwidth",
        "loo_rmse": "leave-one-out RMSE",
        "mean_rmse": "RMSE of the mean",
        "mean": "mean",
        "std": "std",
    }
    shown = [key for key in titles if key in groups[0][1]]
    say(f"{len(groups):,} groups by {escaped(summary['by'])}, and a fallback for any other.\n")
    print_table(
        [summary["by"], *(titles[key] for key in shown)],
        [(name or "(none)", *(g[key] for key in shown)) for name, g in groups[:_GROUPS_SHOWN]],
    )
    if len(groups) > _GROUPS_SHOWN:
        say(f"... and {len(groups) - _GROUPS_SHOWN:,} smaller groups; --json lists them all.")


def _print_jobs(summary: dict[str, Any]) -> None:
    users = f" of {summary['users']:,} users" if summary["users"] else ""
    say(f"Learnt from {summary['jobs']:,} jobs{users} with the {summary['method']} method.")
    say(f"Policy: {summary['policy']}.\n")
    rows = [
        (
            name,
            f"{t['risk']:.1%}",
            t["checked"],
            None if t["exceeded"] is None else f"{t['exceeded']:.1%}",
        )
        for name, t in summary["targets"].items()
    ]
    print_table(["target", "risk", "requests checked", "exceeded"], rows)
    kills = {
        f"{name}, {label}": figures[key]
        for name, figures in summary["targets"].items()
        for key, label in (("recent", "latest requests"), ("deployed", "limits that were set"))
        if figures.get(key, {}).get("jobs")
    }
    if kills:
        say()
        print_kills(kills)
    if summary["virtual_memory"]:
        say("\nThe history holds virtual memory, which is more than jobs really occupy.")
