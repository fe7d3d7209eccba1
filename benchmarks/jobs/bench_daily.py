"""Daily operation on twelve real logs, each with the constants that were tuned without it."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, markdown_table
from benchmarks.tuning.logs import LOGS, left_out, load, with_limits
from kernreg import replay

SPAN = pd.Timedelta(days=365)
SHARES = ("killed", "work_killed", "killed_long", "worst_user_killed")


@pytest.mark.parametrize("name", LOGS)
def test_daily(benchmark, real_data, name):
    jobs = with_limits(load(real_data, name))
    jobs = jobs[jobs["submit"] >= jobs["submit"].max() - SPAN]
    with left_out(name):
        result = best_of(
            benchmark, lambda: replay(jobs, refresh="1d", feedback=True, cap=True), 1, warm=False
        )
    used = np.minimum(jobs["runtime"], jobs["requested_time"]) @ jobs["cpus"].fillna(1)
    asked = jobs["requested_time"] @ jobs["cpus"].fillna(1)
    benchmark.extra_info.update(result.scores, used=used / asked)


def table(results):
    scores = {name: results.info(f"test_daily[{name}]") for name in LOGS}
    rows = [
        [
            name,
            f"{s['jobs']:,}",
            f"{s['core_hours_vs_users']:.2f}",
            f"{s['used']:.2f}",
            *(f"{s[share]:.1%}" if share in s else "no such jobs" for share in SHARES),
        ]
        for name, s in scores.items()
    ]
    means = [
        f"{np.exp(np.mean([np.log(s[key]) for s in scores.values()])):.2f}"
        for key in ("core_hours_vs_users", "used")
    ]
    worst = [f"≤ {max(s.get(share, 0) for s in scores.values()):.1%}" for share in SHARES]
    header = ["log", "jobs", "core-hours reserved", "used", "jobs killed", "core-hours in them"]
    return (
        "`kernreg replay LOG --cap --refresh 1d --feedback` on at most a log's last year. Our "
        "requests become the limits, and a killed job runs again under its user's. Core-hours are "
        "shares of the users' own; *reserved* includes the reruns. The worst user has at least 100 "
        "jobs. The last row has geometric means.\n\n"
        + markdown_table(
            [*header, "jobs over 12 h killed", "worst user's jobs killed"],
            [*rows, ["**all**", "", *means, *worst]],
        )
    )
