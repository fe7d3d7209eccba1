"""Keeping what a model has forgotten out of the journal, from which it would be learnt again."""

import os
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from kernreg.common.errors import collected_warnings
from kernreg.common.files import beside
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.predictor import JobPredictor
from kernreg.jobs.store.forgetting import FORGOTTEN, is_forgotten
from kernreg.jobs.store.records import LABELS
from kernreg.jobs.values import read_job
from kernreg.migrations.journal import take_over
from kernreg.service.bodies import Job, as_table, wanted
from kernreg.service.journal import Journal, JournalInUse


def scrub(model: Path, predictor: JobPredictor) -> None:
    """`clear` a model's journal. A running service does it when it sees the model's notes."""
    path = beside(model.resolve(), "journal")
    take_over(model.resolve(), path)
    if not path.exists():
        _without_request(predictor)
    elif os.access(path, os.W_OK):
        with suppress(JournalInUse), closing(Journal(model)) as journal:
            clear(journal, predictor)


def clear(journal: Journal, predictor: JobPredictor) -> None:
    """Remove what the model's notes say it has forgotten. It knows those jobs, unsaved ones too."""
    if FORGOTTEN not in (notes := predictor.notes):
        return
    saved = journal.about.saved
    dropped = journal.drop(lambda job, number: is_forgotten(job, number, notes))
    if unsaved := [wanted(job) for job, number in dropped if number > saved]:
        known = predictor._fitted
        with collected_warnings():
            store = known.store.knowing(JobArrays.of_table(as_table(unsaved)))
        predictor._fitted = replace(known, store=store)
    _without_request(predictor)


def drop_repeats(journal: Journal, predictor: JobPredictor, post: list[Job], number: int) -> None:
    """Of the latest post, remove the jobs with a label that the model has not taken from it."""
    texts = predictor._fitted.store.records.vocabulary

    def is_refused(record: Job, *_: int) -> bool:
        job = read_job(record, outcomes=False)
        return any(job.get(name) not in texts for name in (*LABELS, "site"))

    if predictor.last_observed_.known and any(map(is_refused, post)):
        journal.drop(is_refused, after=number - 1)


def _without_request(predictor: JobPredictor) -> None:
    predictor.notes = {key: note for key, note in predictor.notes.items() if key != FORGOTTEN}
