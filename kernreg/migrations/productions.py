"""The targets of the methods `mle`, `linear` and `kernel`."""

from dataclasses import replace

from kernreg.common.model_file import State
from kernreg.compute.productions.effects import send_all
from kernreg.jobs.methods.choice import choose
from kernreg.jobs.methods.productions.model import ProductionModel
from kernreg.jobs.schema import SCHEMA
from kernreg.migrations.predictor import opened
from kernreg.migrations.productions_1 import in_format_2
from kernreg.migrations.productions_2 import in_format_3


def from_2(state: State) -> State:
    """A refit would lose what the groups know of jobs that are no longer among the records."""
    models = state["models"]
    of_format_1 = [target for target, old in models.items() if "learner" in old]
    for target in of_format_1:
        models[target] = in_format_2(models[target], target, state["history"]["records"])
    state["models"] = models = {target: in_format_3(old) for target, old in models.items()}
    state["roles"] = _roles(state)
    for target, model in opened(state).models.items() if of_format_1 else ():
        if target in of_format_1 and isinstance(model, ProductionModel):
            models[target] = _completed(model).to_state()
    return state


def _roles(state: State) -> State:
    """Each target chose its own columns, once it had a result."""
    roles, layout = state["roles"], next((old["layout"] for old in state["models"].values()), None)
    if layout is None:
        jobs = opened(state).store.records.frame()
        jobs = jobs.reindex(columns=[*dict.fromkeys([*jobs, *roles["features"], *roles["groups"]])])
        layout = choose(jobs, state["method"], roles["features"], roles["groups"] or None)._asdict()
    used = dict.fromkeys([*roles["extra_columns"], *layout["features"]])
    extra_columns = [name for name in used if name not in SCHEMA]
    return {name: layout[name] for name in ("groups", "features")} | {
        "extra_columns": extra_columns
    }


def _completed(model: ProductionModel) -> ProductionModel:
    """With what format 1 did not have: the labels' effects, and a kernel on the linear errors."""
    send_all(model.store.arrays)
    if model.kernel is None or not model.kernel.results:
        return model
    return replace(model, kernel=replace(model.kernel, next_search=0).refitted())
