PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench
ENVS ?= .venv-versions
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= $(ENVS)/conda-forge/bin/python
CONDA ?= $(firstword $(shell command -v micromamba || command -v mamba || command -v conda) micromamba)
WORKERS ?= 2

RUN = "$(VENV)/bin/python" -m
EXECUTE = $(RUN) nbconvert --to notebook --execute --ExecutePreprocessor.record_timing=False \
	--KernelManager.transport_encryption=auto
# The tests of one file share compiled code, so each file goes to one worker.
PYTEST = pytest --numprocesses $(WORKERS) --dist loadfile
STUDIES = exps.ipynb bo_experiments.ipynb
# Examples run in examples/, from where a relative path to the data would lead nowhere.
WITH_DATA = GPBO_DATA="$$(cd "$${GPBO_DATA:-data}" && pwd)"

.PHONY: help studies test test-oldest test-newest lab examples refresh lint bench

help:
	@echo "make studies      run both studies into build/studies"
	@echo "make test         run the tests"
	@echo "make test-oldest  run them on the oldest versions that pyproject.toml admits"
	@echo "make test-newest  run them on the newest Python and libraries"
	@echo "make lab          open the studies in JupyterLab"
	@echo "make examples     run the example notebooks into build/examples"
	@echo "make refresh      renew the outputs stored in the notebooks, from the real data"
	@echo "make lint         run ruff and mypy"
	@echo "make bench        compare with other libraries, in $(BENCH_VENV)"

studies: $(VENV)/.installed
	$(EXECUTE) --output-dir build/studies $(STUDIES)
	$(RUN) nbconvert --to html $(addprefix build/studies/,$(STUDIES))
	@echo "The executed notebooks, their HTML and the video are in $(CURDIR)/build/studies"

test: $(VENV)/.installed-checks
	$(RUN) $(PYTEST)

test-oldest: $(ENVS)/oldest/bin/pip
	"$(ENVS)/oldest/bin/python" .ci/lower_bounds.py > "$(ENVS)/oldest/constraints.txt"
	"$(ENVS)/oldest/bin/python" -m pip install --quiet -c "$(ENVS)/oldest/constraints.txt" -e ".[checks]"
	"$(ENVS)/oldest/bin/python" -m $(PYTEST)

test-newest: $(ENVS)/newest/bin/pip
	"$(ENVS)/newest/bin/python" -m pip install --quiet --upgrade --upgrade-strategy eager -e ".[checks]"
	"$(ENVS)/newest/bin/python" -m $(PYTEST)

lab: $(VENV)/.installed-lab
	$(WITH_DATA) $(RUN) jupyterlab $(STUDIES)

examples: $(VENV)/.installed-checks
	$(WITH_DATA) $(EXECUTE) --output-dir build/examples examples/*.ipynb
	@echo "The executed examples are in $(CURDIR)/build/examples"

# The first line fails without the real data, so simulated outputs are never stored.
refresh: $(VENV)/.installed-checks
	"$(VENV)/bin/python" -c "import gp_data; gp_data.load_air_quality()"
	GPBO_STRICT=1 $(MAKE) studies examples
	cp $(addprefix build/studies/,$(STUDIES)) .
	cp $(addprefix build/,$(wildcard examples/*.ipynb)) examples/
	cp build/studies/surrogate.png docs/images/studies.png
	$(RUN) nbconvert --to markdown --output-dir build/figures examples/forecast_a_series.ipynb
	cp build/figures/forecast_a_series_files/forecast_a_series_2_0.png docs/images/forecast.png
	"$(VENV)/bin/python" docs/figures.py

lint: $(VENV)/.installed-checks
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy

bench: $(BENCH_VENV)/.installed-peers
	"$(BENCH_VENV)/bin/python" -m benchmarks.tables.small
	"$(BENCH_VENV)/bin/python" -m benchmarks.tables.everyday
	"$(BENCH_VENV)/bin/python" -m benchmarks.tables.everyday --set unseen
	"$(BENCH_VENV)/bin/python" -m benchmarks.tables.counts
	"$(BENCH_VENV)/bin/python" -m benchmarks.tables.questions
	"$(BENCH_VENV)/bin/python" -m benchmarks.tables.fitting
	"$(BENCH_VENV)/bin/python" -m benchmarks.series.foundation
	"$(BENCH_VENV)/bin/python" -m benchmarks.series.foundation --collections
	"$(BENCH_VENV)/bin/python" -m benchmarks.series.many
	"$(BENCH_VENV)/bin/python" -m benchmarks.series.forecasting
	"$(BENCH_VENV)/bin/python" -m benchmarks.classes.log_loss
	"$(BENCH_VENV)/bin/python" -m benchmarks.tuning.regret
	"$(BENCH_VENV)/bin/python" -m benchmarks.tuning.regret --set rugged
	"$(BENCH_VENV)/bin/python" -m benchmarks.tuning.basins
	"$(BENCH_VENV)/bin/python" -m benchmarks.tuning.speed
	"$(BENCH_VENV)/bin/python" -m benchmarks.tuning.outcomes
	"$(BENCH_VENV)/bin/python" -m benchmarks.tuning.tasks
	"$(BENCH_VENV)/bin/python" -m benchmarks.tuning.search_cv
	"$(BENCH_VENV)/bin/python" -m benchmarks.tuning.stopping --paired
	"$(BENCH_VENV)/bin/python" -m benchmarks.tuning.pools
	"$(BENCH_VENV)/bin/python" -m benchmarks.tuning.descriptors
	"$(BENCH_VENV)/bin/python" -m benchmarks.tuning.earlier

$(VENV)/bin/pip $(BENCH_VENV)/bin/pip:
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('gpbo needs Python 3.11 or later: try make PYTHON=python3.11')"
	$(PYTHON) -m venv "$(@:/bin/pip=)"

$(ENVS)/oldest/bin/pip:
	$(OLDEST_PYTHON) -m venv "$(ENVS)/oldest"

$(ENVS)/newest/bin/pip: | $(filter $(ENVS)/%,$(NEWEST_PYTHON))
	"$(NEWEST_PYTHON)" -m venv "$(ENVS)/newest"

$(ENVS)/conda-forge/bin/python:
	@command -v "$(CONDA)" > /dev/null || { echo "Install micromamba, mamba or conda, or name an interpreter: make test-newest NEWEST_PYTHON=python3.15"; exit 1; }
	"$(CONDA)" create --yes --quiet --prefix "$(abspath $(ENVS))/conda-forge" --override-channels --channel conda-forge python

$(VENV)/.installed: pyproject.toml requirements.txt | $(VENV)/bin/pip
	$(RUN) pip install --quiet -r requirements.txt
	touch "$@"

$(VENV)/.installed-%: pyproject.toml | $(VENV)/bin/pip
	$(RUN) pip install --quiet -e ".[$*]"
	touch "$@" "$(VENV)/.installed"

$(BENCH_VENV)/.installed-peers: pyproject.toml benchmarks/requirements.txt | $(BENCH_VENV)/bin/pip
	"$(BENCH_VENV)/bin/python" -m pip install --quiet -r benchmarks/requirements.txt -e .
	touch "$@"
