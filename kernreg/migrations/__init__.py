"""Bringing the state of an old model file to today's format. No other code knows an old format.

Each subject has a module, whose `from_N` takes a state of format N and gives that of the next. A
step may change the state that it is given. It spells out the old layout itself, and uses today's
code only on a state that it has brought up to date.
"""

from importlib import import_module

from kernreg.common.model_file import FORMAT_VERSION, State

_ENGINES = {
    "history": ("history",),
    "workflow": ("workflows",),
    **dict.fromkeys(("mle", "linear", "kernel"), ("productions",)),
}


def migrated(kind: str, state: State, version: int) -> State:
    """The state of a file of this kind and format version, as today's `from_state` takes it."""
    # Format 2 took in the states of format 1 as they were, so the steps from 2 serve both.
    for old in range(max(version, 2), FORMAT_VERSION):
        engine = _ENGINES.get(state["method"], ()) if kind == "jobs" else ()
        for subject in (
            "regressors",
            *(["predictor", "records"] if kind == "jobs" else []),
            *engine,
        ):
            # Imported on demand, so that an old model loads no more libraries than a new one.
            module = import_module(f"{__name__}.{subject}")
            if step := getattr(module, f"from_{old}", None):
                state = step(state)
    return state
