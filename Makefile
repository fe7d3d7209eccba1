PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-quick test-dirac test-htcondor test-slurm test-slurm-own test-slurm-newer \
	test-workflows lint bench

demo: .venv/has-plot
	$(BIN)/kernreg demo

test: lint
	$(BIN)/pytest -q -n 2

test-quick: .venv/has-dev
	$(BIN)/pytest -q -n 2 -m "not system"

# DIRAC 8 comes first on the path, and shares the requirements of DIRAC 9.
test-dirac: .venv/has-dev .venv/dirac/installed
	PYTHONPATH=.venv/dirac $(BIN)/pytest -q tests/schedulers/dirac/test_real_dirac.py
	PYTHONPATH=.venv/dirac8:.venv/dirac $(BIN)/pytest -q tests/schedulers/dirac/test_real_dirac8.py

.venv/dirac/installed: tests/schedulers/dirac/requirements.txt | $(BIN)/python
	rm -rf .venv/dirac .venv/dirac8
	$(BIN)/python -m pip install --quiet --target .venv/dirac -r $<
	$(BIN)/python -m pip install --quiet --target .venv/dirac --no-deps \
		DIRAC==9.1.22 LHCbDIRAC==12.0.21
	$(BIN)/python -m pip install --quiet --target .venv/dirac8 --no-deps DIRAC==8.0.86
	touch $@

# HTCondor's clients come from conda-forge, so this needs micromamba.
test-htcondor: .venv/has-dev .venv/htcondor/bin/condor_submit
	PATH="$$PATH:$(CURDIR)/.venv/htcondor/bin" $(BIN)/pytest -q tests/formats/logs/test_condor_clients.py

.venv/htcondor/bin/condor_submit: | $(BIN)/python
	micromamba create -y -q -p $(CURDIR)/.venv/htcondor -c conda-forge 'htcondor-utils>=25.2'

# Needs Debian, and root or sudo. It installs this machine's Slurm and that of Debian 13, and runs
# each in namespaces of its own. Both mostly wait, so they run side by side.
test-slurm: .venv/has-dev .venv/trixie/installed .venv/snakemake/installed
	$(MAKE) -o .venv/has-dev --jobs=2 --keep-going --output-sync test-slurm-own test-slurm-newer

LIVE := tests/slurm/run $(BIN)/python -m pytest -q -p no:cacheprovider

test-slurm-own:
	$(LIVE) tests/slurm/live_slurm.py

test-slurm-newer:
	SLURM_ROOT=.venv/trixie $(LIVE) tests/slurm/live_slurm.py tests/slurm/live_condor.py

.venv/trixie/installed: | $(BIN)/python
	tests/slurm/install .venv/trixie

# Snakemake gets an environment of its own. Groovy comes from conda-forge, so this needs micromamba.
test-workflows: .venv/has-dev .venv/snakemake/installed .venv/groovy/bin/groovy
	JAVA_HOME=$(CURDIR)/.venv/groovy/lib/jvm \
	PATH="$$PATH:$(CURDIR)/.venv/snakemake/bin:$(CURDIR)/.venv/groovy/libexec/groovy/bin" \
		$(BIN)/pytest -q tests/schedulers/workflows

.venv/snakemake/installed: | $(BIN)/python
	$(BIN)/python -m venv .venv/snakemake
	.venv/snakemake/bin/python -m pip install --quiet 'snakemake>=9,<10' \
		'snakemake-executor-plugin-slurm>=2,<3'
	touch $@

.venv/groovy/bin/groovy: | $(BIN)/python
	micromamba create -y -q -p $(CURDIR)/.venv/groovy -c conda-forge 'groovy=4' 'openjdk=17'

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
