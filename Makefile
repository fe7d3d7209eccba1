PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-htcondor test-slurm lint bench

demo: .venv/has-plot
	$(BIN)/kernreg demo

test: lint
	$(BIN)/pytest -q -n 2

# HTCondor's clients come from conda-forge, so this needs micromamba.
test-htcondor: .venv/has-dev .venv/htcondor/bin/condor_submit
	PATH="$$PATH:$(CURDIR)/.venv/htcondor/bin" $(BIN)/pytest -q tests/formats/logs/test_condor_clients.py

.venv/htcondor/bin/condor_submit: | $(BIN)/python
	micromamba create -y -q -p $(CURDIR)/.venv/htcondor -c conda-forge 'htcondor-utils>=25.2'

# Needs Debian or Ubuntu, and root or sudo: it installs Slurm, and runs it in namespaces of its own.
test-slurm: .venv/has-dev
	tests/slurm/run $(BIN)/pytest -q -p no:cacheprovider

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(TOPICS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
