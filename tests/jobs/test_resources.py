"""A resource is one entry of a table: here is a made-up one, of which no other code has heard."""

import numpy as np
import pandas as pd
from hosting import in_a_fresh_process
from job_logs import GIB, around, series

from kernreg.jobs import resources


@in_a_fresh_process
def test_every_method_learns_calibrates_caps_and_counts_kills():
    columns = {"limit": "requested_disk", "asked": "asked_disk", "killed_as": "out_of_disk"}
    disk = resources.Resource("disk", "disk", "B", 0.1, "disk", per_node=True, **columns)
    resources.RESOURCES["disk"] = disk
    resources.LIMITED.append(disk)
    import kernreg

    job = {"user": "ada", "name": "fit", "cpus": 1, "requested_disk": "100G"}
    log = series(around(600, 800), disk=around(10 * GIB, 800, 0.3), requested_disk=100 * GIB)
    killed = series([60], 800, state="out_of_disk", requested_disk="100G")
    for method in ("history", "workflow", "mle", "linear", "kernel"):
        model = kernreg.JobPredictor(method, ["disk"]).observe(log)
        answer, before = model.predict(job), model.summary()["targets"]["disk"]
        assert 8 * GIB < answer["disk_estimate"] < 12 * GIB < answer["disk_request"] < 40 * GIB
        assert before["risk"] == 0.1 and before["checked"] > 700 and 0 < before["exceeded"] <= 0.1

        after = model.observe(killed).summary()["targets"]["disk"]
        kills = [round(found["exceeded"] * found["checked"]) for found in (before, after)]
        assert kills[1] == kills[0] + 1
        assert model.predict(job)["disk_request"] > 100 * GIB
        model.save("model")
        loaded = kernreg.load("model")
        assert loaded.records()["state"].iloc[-1] == "out_of_disk"
        loaded.policy = kernreg.Policy(lower_only=["disk"])
        assert loaded.predict(job)["disk_request"] == 100 * GIB

    scores = kernreg.replay(pd.concat([log, killed]), "disk", refresh="7d", feedback=True).scores
    assert 0 < scores["killed"] <= 0.1 and np.isfinite(scores["quality"])
