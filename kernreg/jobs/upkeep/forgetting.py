"""Which of a model's jobs some labels mean, and the model without them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.text import category_text, column_key, listed, quoted
from kernreg.jobs.column_names import find_column
from kernreg.jobs.fitted import FittedState
from kernreg.jobs.selection import SYNONYMS, as_labels
from kernreg.jobs.table import filled_columns


def without_labels(
    known: FittedState, labels: Mapping[str, Any]
) -> tuple[FittedState, dict[str, list[str]]]:
    """Without the jobs that have one of the values of each label; and those values, by column."""
    if not labels:
        raise InputError('name the jobs to forget, as in forget(user="ada")')
    records = known.store.records.in_order()
    jobs = records.frame()
    columns = [name for name in filled_columns(jobs) if records.is_label(name) or name == "run"]
    unwanted, where = np.ones(len(jobs), bool), {}
    for name, wanted in labels.items():
        column = find_column([name, SYNONYMS.get(column_key(name), name)], columns)
        if column is None:
            raise InputError(
                f"cannot forget by {name!r}; the model has {listed(columns) or 'no labels'}"
            )
        several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
        texts = where[column] = [category_text(each) for each in (wanted if several else [wanted])]
        values = as_labels(jobs[column])
        # Other values are not suggested: they may be other users' names.
        for text in set(texts).difference(values[values.isin(texts)]):
            kept_as = "" if column_key(name) == column_key(column) else f" (the model's {name})"
            raise InputError(
                f"no job has the {column}{kept_as} {quoted(text)}; nothing was forgotten"
            )
        unwanted &= values.isin(texts).to_numpy()
    if not unwanted.any():
        raise InputError("no job has all of these labels together; nothing was forgotten")
    left = known.without(unwanted)
    gone = records.vocabulary.keys() - left.store.records.vocabulary.keys()
    return _without_shifts(left, gone, where), where


def _without_shifts(known: FittedState, gone: set[Any], where: dict[str, list[str]]) -> FittedState:
    def stays(labels: Mapping[str, str]) -> bool:
        named = all(labels.get(column) in texts for column, texts in where.items())
        return not named and gone.isdisjoint(labels.values())

    models: dict[str, Any] = dict(known.models)
    for target, model in models.items():
        if shifts := getattr(model, "shifts", ()):
            models[target] = replace(model, shifts=tuple(s for s in shifts if stays(s.labels)))
    return replace(known, models=models)
