PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= 2
OLDEST_PYTHON ?= /usr/bin/python3
NEWEST_VERSION ?= 3.15

.PHONY: demo test test-quick test-oldest test-newest test-numpy-alone test-dirac test-htcondor \
	test-slurm test-workflows lint bench wheel

demo: .venv/has-plot
	$(BIN)/kernreg demo

test: lint
	$(BIN)/pytest -q -n $(WORKERS)

QUICK := -q -n $(WORKERS) -m "not system"

test-quick: .venv/has-dev
	$(BIN)/pytest $(QUICK)

# Tests of the wheel run in a copy of the project that lacks the package, so cannot import it there.
WHEEL := $$(echo $(CURDIR)/.venv/wheel/dist/*.whl)
IN_COPY := cd .venv/wheel && unset PYTHONPATH && \
	export NUMBA_CACHE_DIR="$${NUMBA_CACHE_DIR:-$(CURDIR)/.venv/machine-code}" &&

wheel: .venv/has-dev
	rm -rf .venv/wheel
	$(BIN)/python -m build --quiet --no-isolation --outdir .venv/wheel/dist
	cp -R tests benchmarks docs README.md pyproject.toml .venv/wheel

# Into the environment $1: the wheel, with the extras $2 and pip's arguments $3.
define install
	.venv/$1/bin/python -m pip install --quiet --force-reinstall --no-deps "$(WHEEL)"
	.venv/$1/bin/python -m pip install --quiet --no-compile "$(WHEEL)$2" $3
endef

# Every library at its floor in pyproject.toml, under Debian's own Python.
test-oldest: wheel | .venv/oldest
	grep -oE '[a-z0-9-]+(\[[a-z,]+\])?>=[0-9.]+' pyproject.toml | grep -v setuptools \
		| sed -E 's/(\[.*\])?>=/==/' > .venv/floors.txt
	$(call install,oldest,[test],--constraint .venv/floors.txt)
	$(IN_COPY) ../oldest/bin/kernreg compile && ../oldest/bin/pytest $(QUICK)

.venv/oldest: | $(BIN)/python
	$(OLDEST_PYTHON) -m venv $@

# The newest Python that Numba supports comes from conda-forge, so this needs micromamba.
test-newest: wheel | .venv/newest
	$(call install,newest,[test],--upgrade --upgrade-strategy eager)
	$(IN_COPY) ../newest/bin/kernreg compile && ../newest/bin/pytest $(QUICK)

.venv/newest: | $(BIN)/python
	micromamba create -y -q -p $(CURDIR)/$@ -c conda-forge python=$(NEWEST_VERSION) pip

test-numpy-alone: wheel | .venv/bare
	$(call install,bare,,--no-deps 'numpy<2')
	KERNREG_BARE_PYTHON=$(CURDIR)/.venv/bare/bin/python \
		$(BIN)/pytest -q tests/embedding/test_light_answers.py -k "numpy_alone or names_a_package"

# Beside DIRAC 9, and with NumPy 1 as in DIRACOS. DIRAC 8 then comes first on the path.
test-dirac: wheel .venv/beside-dirac/installed
	$(call install,beside-dirac,,'numpy<2' 'pyarrow<26' hypothesis pytest)
	$(IN_COPY) ../beside-dirac/bin/pytest -q tests/schedulers/dirac
	$(IN_COPY) PYTHONPATH=../dirac8 ../beside-dirac/bin/pytest -q tests/schedulers/dirac/*dirac8.py

.venv/beside-dirac/installed: tests/schedulers/dirac/requirements.txt | .venv/beside-dirac
	rm -rf .venv/dirac8
	$|/bin/python -m pip install --quiet --no-compile -r $<
	$|/bin/python -m pip install --quiet --no-compile --no-deps DIRAC==9.1.22 LHCbDIRAC==12.0.21
	$|/bin/python -m pip install --quiet --no-compile --no-deps --target .venv/dirac8 DIRAC==8.0.86
	touch $@

.venv/bare .venv/beside-dirac: | $(BIN)/python
	$(BIN)/python -m venv $@

# HTCondor's clients come from conda-forge, so this needs micromamba.
test-htcondor: .venv/has-dev .venv/htcondor/bin/condor_submit
	PATH="$$PATH:$(CURDIR)/.venv/htcondor/bin" $(BIN)/pytest -q tests/formats/logs/test_condor_clients.py

.venv/htcondor/bin/condor_submit: | $(BIN)/python
	micromamba create -y -q -p $(CURDIR)/.venv/htcondor -c conda-forge 'htcondor-utils>=25.2'

# Needs Debian, and root or sudo. It installs this machine's Slurm and that of Debian 13, and runs
# each in namespaces of its own; in turn, as two bursts of 400 jobs at once starve a small machine.
LIVE := tests/slurm/run $(BIN)/python -m pytest -q -p no:cacheprovider tests/slurm/live_slurm.py

test-slurm: .venv/has-dev .venv/trixie/installed .venv/snakemake/installed
	$(LIVE)
	SLURM_ROOT=.venv/trixie $(LIVE) tests/slurm/live_condor.py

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
