"""Write a saved model of each kind, with its answers, for the current format version.

    PYTHONPATH=tests/support python tests/storage/make_fixtures.py

Run it once, when the format version is raised. The folders of released versions never change: they
stand for the files that users have. All data is synthetic.
"""

import json

import numpy as np
from every_kind import batch_jobs, task_runs
from saved_models import FOLDER, answers, teach
from workflow_logs import overlapping

import kernreg
from kernreg.common.model_file import FORMAT_VERSION


def regressors():
    X, y = task_runs(190)
    queries = task_runs(8, seed=1)[0]
    queries.loc[0, "cpu"], queries.loc[1, "site"] = "unseen", "unseen"
    queries.loc[2, "load"], queries.loc[3, "size"] = np.nan, 2 * X["size"].max()
    fit, appended, new = slice(150), slice(150, 170), slice(170, None)
    logs_and_trend = {"trend": True, "log_target": True, "log_features": ["size"]}
    kernel = kernreg.KernelRegressor(**logs_and_trend, random_state=0)
    for name, model, columns in (
        ("kernel", kernel, X.columns),
        ("grouped", kernreg.GroupedRegressor("site", kernel), X.columns),
        ("mle", kernreg.MLEEstimator(half_life=100), X.columns),
        ("linear", kernreg.LinearEstimator(threshold=0.05), ["size", "load"]),
    ):
        table = X[columns]
        model.fit(table[fit], y[fit]).partial_fit(table[appended], y[appended])
        model.notes = {"target": "runtime"}
        yield name, model, queries[columns], table[new].assign(runtime=y[new])


def job_predictors():
    outcomes = ["start", "end", "state", "runtime", "memory"]
    log = batch_jobs(560)
    queries = batch_jobs(8, seed=1, first=560).drop(columns=outcomes)
    queries.loc[0, "user"], queries.loc[1, "name"] = "unseen", "unseen"
    # At `now` some still run. The update repeats ten of them.
    policy = kernreg.Policy(min_time="1m", exempt_users=["root"], queues={"*": {"max_time": "9d"}})
    model = kernreg.JobPredictor("history", policy=policy)
    model.observe(log[:537], now=log["submit"][536]).observe(log.iloc[537])  # one is appended
    yield "jobs-history", model, queries, log[530:]

    production = kernreg.synthetic_jobs(150)
    queries = production[-8:].drop(
        columns=[*outcomes, "time_per_event", "cpu_time"], errors="ignore"
    )
    for method in ("mle", "linear", "kernel"):
        model = kernreg.JobPredictor(method, ["time_per_event", "memory"]).observe(production[:135])
        yield f"jobs-{method}", model, queries, production[130:142]

    tasks = overlapping()
    done, new = tasks[:-16], tasks[-20:-8]
    queries = tasks[-8:].drop(columns=outcomes, errors="ignore")
    yield "jobs-workflow", kernreg.JobPredictor("workflow").observe(done), queries, new


def main():
    folder = FOLDER / f"v{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for cases in (regressors(), job_predictors()):
        for name, model, queries, new_rows in cases:
            model.save(folder / f"{name}.kernreg")
            case = {
                key: json.loads(table.to_json(orient="split", index=False, date_format="iso"))
                for key, table in (("queries", queries), ("new_rows", new_rows))
            }
            case["answers"] = answers(model, case)
            case["updated_answers"] = answers(teach(model, case), case)
            lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in case.items())
            (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
