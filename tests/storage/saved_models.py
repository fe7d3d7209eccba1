"""The committed models: each has a JSON file of queries, new rows and the expected answers."""

import json
from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parent / "models"
SAVED = sorted(FOLDER.glob("v*/*.kernreg"))


def case_of(path):
    return json.loads(path.with_suffix(".json").read_text())


def answers(model, case):
    queries = pd.DataFrame(**case["queries"])
    if model.kind == "jobs":
        return model.predict(queries).astype(object).where(pd.notna, None).to_dict("list")
    quantiles = model.predict_quantile(queries, 0.9)
    return {"estimate": model.predict(queries).tolist(), "quantile": quantiles.tolist()}


def teach(model, case):
    rows = pd.DataFrame(**case["new_rows"])
    if model.kind == "jobs":
        return model.observe(rows)
    return model.partial_fit(rows.drop(columns="runtime"), rows["runtime"])
