PYTHON ?= python3
VENV := .venv
FLOOR := .venv-floor
RUN := $(VENV)/bin/python scripts/with_java.py

.PHONY: demo test test-cluster test-connect test-floor test-tokenizers test-install lint bench

demo: $(VENV)/.installed
	@$(RUN) $(VENV)/bin/sparkml-infer demo

test: $(VENV)/.installed-dev
	$(RUN) $(VENV)/bin/pytest $(ARGS)

# On separate executors that lack this package, then on ones that are assigned GPUs.
test-cluster: $(VENV)/.installed-dev
	$(RUN) $(VENV)/bin/pytest --spark=cluster -m spark tests/deployment \
		tests/parquet/test_calls.py tests/profiling/test_jobs.py $(ARGS)
	$(RUN) $(VENV)/bin/pytest --spark=gpu-cluster -m spark tests/deployment $(ARGS)

test-connect: $(VENV)/.installed-dev
	$(RUN) $(VENV)/bin/pytest --spark=connect -m spark tests/deployment tests/stages \
		tests/text tests/images tests/parquet tests/profiling tests/sources/test_locations.py \
		tests/cli/test_formats.py tests/cli/test_nothing_lost.py $(ARGS)

# The same tests on the oldest supported versions.
test-floor: $(FLOOR)/.installed
	$(FLOOR)/bin/python scripts/with_java.py $(FLOOR)/bin/pytest $(ARGS)

# transformers holds the main environment to tokenizers 0.x, so 1.x is put in front of it.
test-tokenizers: $(VENV)/.installed-dev
	$(VENV)/bin/pip install --quiet --upgrade --no-deps --target $(VENV)/tokenizers 'tokenizers==1.*'
	PYTHONPATH=$(VENV)/tokenizers $(RUN) $(VENV)/bin/pytest -m 'not spark' \
		tests/text tests/stages/test_embedder.py

test-install: $(VENV)/.installed
	$(RUN) bash scripts/check_install.sh $(VENV)/bin/python

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-logo

bench: $(VENV)/.installed-dev
	$(RUN) $(VENV)/bin/python -m benchmarks $(ARGS)

$(VENV)/bin/pip $(FLOOR)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' || \
		{ echo "Python 3.10 or later is needed. Name one with: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv $(@:/bin/pip=)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed

$(FLOOR)/.installed: pyproject.toml tests/requirements-floor.txt | $(FLOOR)/bin/pip
	$(FLOOR)/bin/pip install --quiet --requirement tests/requirements-floor.txt
	$(FLOOR)/bin/pip install --quiet --no-deps --editable .
	@touch $@
