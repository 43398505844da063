PYTHON ?= python3
VENV := .venv
FLOOR := .venv-floor
DAFT := .venv-daft
SHAP := .venv-shap
# The newest Spark that Delta supports, to be put in front of the main environment's.
DELTA := $(VENV)/spark-for-delta
WITH_DELTA := PYTHONPATH=$(CURDIR)/$(DELTA) CONNECTOR_JARS=$(CURDIR)/$(DELTA)/connectors/jars
# The newest XGBoost, which is a peer in the benchmarks, needs Python 3.12 or later.
NEW_PYTHON ?= python3.13
RUN := $(VENV)/bin/python scripts/with_java.py
# Each test process starts a JVM of its own. Give WORKERS=0 for a few tests, or to debug.
WORKERS ?= 2
IN_PARALLEL := --numprocesses=$(WORKERS) --dist=worksteal
QUICK_JVM := -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
PYTEST := $(RUN) $(VENV)/bin/pytest --require-packages
FLOOR_PYTEST := $(FLOOR)/bin/python scripts/with_java.py $(FLOOR)/bin/pytest

# An older Spark runs only the tests that depend on what differs there. For another kind of session,
# tests/conftest.py lists them.
ON_OLDEST_SPARK := tests/compatibility tests/stages/test_native.py tests/spark/test_functions.py \
	tests/spark/parquet/test_equality.py tests/stages/test_values.py tests/deployment/test_streams.py \
	tests/deployment/test_shipping.py tests/monitoring/test_profile_jobs.py \
	tests/python_models/test_routes.py tests/python_models/test_frames.py \
	tests/python_models/test_results.py tests/cli/test_formats.py tests/spark/test_plain_tables.py \
	tests/scoring/test_keyed.py

# The pins were resolved for one version of Python. Another gets the newest releases.
PINS := constraints/python$(shell $(PYTHON) -c 'import sys; print(*sys.version_info[:2], sep=".")')
# pip splits the variable at spaces, and reads it in other folders too.
AS_URL := $(shell $(PYTHON) -c "import pathlib; print(pathlib.Path.cwd().as_uri())")
pinned = $(if $(wildcard $(PINS)/$(1).txt),PIP_CONSTRAINT=$(AS_URL)/$(PINS)/$(1).txt)
# Python compiles the few modules that are used much sooner than pip compiles them all.
INSTALL := install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
# TCP between Spark and a worker can stall for good, as docs/errors.md says. Checks must not hang.
export PYSPARK_UDS_MODE = true
demo bench: PYSPARK_UDS_MODE = false

.PHONY: demo environments test test-cluster test-connect test-floor test-tokenizers test-install
.PHONY: test-connectors test-delta test-launchers test-sweeps test-torch lint docs bench constraints

demo: $(VENV)/.installed
	@$(RUN) $(VENV)/bin/sparkml-infer demo

environments: $(VENV)/.installed-dev $(FLOOR)/.installed

# The classes that Spark loads, ready to map. Where the tests find one, a JVM starts a third sooner.
$(VENV)/spark.jsa: | $(VENV)/.installed-test
$(FLOOR)/spark.jsa: $(FLOOR)/.installed
%/spark.jsa:
	SPARK_SUBMIT_OPTS="$(QUICK_JVM) -XX:ArchiveClassesAtExit=$@ -Xlog:disable" \
		$*/bin/python scripts/with_java.py $*/bin/sparkml-infer demo --device cpu 2>&1 | tail -n 1

test: $(VENV)/.installed-test
	$(PYTEST) $(IN_PARALLEL) --suite=core $(ARGS)

test-torch: $(VENV)/.installed-dev
	$(PYTEST) $(IN_PARALLEL) --suite=torch $(ARGS)

# Every kind of exported model, and a fault at each step of a commit to S3.
test-sweeps: $(VENV)/.installed-test
	$(PYTEST) $(IN_PARALLEL) --suite=sweep $(ARGS)

# The notebooks, spark-submit and killed jobs. Each of these starts JVMs of its own.
test-launchers: $(VENV)/.installed-dev
	$(PYTEST) --suite=launcher $(ARGS)

# On separate executors that lack this package, then on ones that are assigned GPUs.
test-cluster: $(VENV)/.installed-test
	$(PYTEST) --spark=cluster --suite=core --differing $(ARGS)
	$(PYTEST) --spark=gpu-cluster --suite=core --differing $(ARGS)

test-connect: $(VENV)/.installed-test
	$(PYTEST) --spark=connect --suite=core --differing $(ARGS)

# On the oldest supported versions.
test-floor: $(FLOOR)/.installed
	$(FLOOR_PYTEST) $(IN_PARALLEL) --suite=core -m 'not spark' $(ARGS)
	$(FLOOR_PYTEST) $(IN_PARALLEL) --suite=core -m spark $(ON_OLDEST_SPARK) $(ARGS)

# Against Delta, Iceberg and Spark's S3A connector, on the oldest Spark, since Delta has no release
# for the newest. The mock of S3 comes from the main environment.
test-connectors: $(FLOOR)/connectors/.fetched $(VENV)/.installed-test
	MOTO_SERVER=$(VENV)/bin/moto_server $(FLOOR_PYTEST) --require-packages --spark=connectors \
		tests/connectors $(ARGS)

# Tables over Spark Connect. Give ARGS=--spark=connectors for a classic session.
test-delta: $(DELTA)/.fetched
	$(WITH_DELTA) $(PYTEST) --spark=connectors-connect tests/connectors/test_score_table.py $(ARGS)

$(DELTA)/.fetched: tests/connectors/packages-4.2.txt | $(VENV)/.installed-test
	$(VENV)/bin/pip $(INSTALL) --upgrade --no-deps --target $(DELTA) pyspark==4.2.1
	$(WITH_DELTA) $(RUN) $(VENV)/bin/python scripts/fetch_jars.py $< $(DELTA)/connectors
	@touch $@

$(FLOOR)/connectors/.fetched: tests/connectors/packages.txt | $(FLOOR)/.installed
	rm -rf $(@D)/jars
	$(FLOOR)/bin/python scripts/with_java.py $(FLOOR)/bin/python scripts/fetch_jars.py $< $(@D)
	@touch $@

# transformers holds the main environment to tokenizers 0.x, so 1.x is put in front of it.
test-tokenizers: $(VENV)/.installed-test
	$(VENV)/bin/pip $(INSTALL) --upgrade --no-deps --target $(VENV)/tokenizers tokenizers==1.0.1
	PYTHONPATH=$(VENV)/tokenizers $(PYTEST) --suite=core -m 'not spark' \
		tests/inputs/text tests/tasks/test_embedding.py

test-install: $(VENV)/.installed
	$(call pinned,dev) $(RUN) bash scripts/check_install.sh $(VENV)/bin/python

lint: $(VENV)/.installed-lint
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-logo

# A link to a missing page or heading is a warning, and any warning fails the build.
docs: $(VENV)/.installed-lint
	$(VENV)/bin/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/site

bench: $(VENV)/.installed-dev $(DAFT)/.installed $(SHAP)/.installed $(DELTA)/.fetched $(FLOOR)/synapse/.fetched
	$(RUN) $(VENV)/bin/python -m benchmarks $(ARGS)

# Pins what the two environments hold now. CONTRIBUTING.md says how to move to newer releases.
constraints: environments
	mkdir -p $(PINS)
	$(call freeze,$(VENV)) > $(PINS)/dev.txt
	$(call freeze,$(FLOOR)) > $(PINS)/floor.txt
	touch $(VENV)/.installed* $(FLOOR)/.installed

freeze = $(1)/bin/pip freeze --all --exclude-editable --exclude pip | sed 's/+cpu$$//'

$(VENV)/bin/pip $(FLOOR)/bin/pip $(DAFT)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' || \
		{ echo "Python 3.10 or later is needed. Name one with: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv $(@:/bin/pip=)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	$(call pinned,dev) $(VENV)/bin/pip $(INSTALL) --editable .
	@touch $@

# Each of these extras includes those before it.
$(VENV)/.installed-test: INCLUDED := .installed
$(VENV)/.installed-lint: INCLUDED := .installed .installed-test
$(VENV)/.installed-dev: INCLUDED := .installed .installed-test .installed-lint
$(VENV)/.installed-test $(VENV)/.installed-lint $(VENV)/.installed-dev: $(VENV)/.installed-%: \
		pyproject.toml $(wildcard $(PINS)/dev.txt) | $(VENV)/bin/pip
	$(call pinned,dev) $(VENV)/bin/pip $(INSTALL) --editable '.[$*]'
	@touch $@ $(INCLUDED:%=$(VENV)/%)

$(FLOOR)/.installed: pyproject.toml tests/requirements-floor.txt $(wildcard $(PINS)/floor.txt) | $(FLOOR)/bin/pip
	$(call pinned,floor) $(FLOOR)/bin/pip $(INSTALL) --requirement tests/requirements-floor.txt
	$(call pinned,floor) $(FLOOR)/bin/pip $(INSTALL) --no-deps --editable .
	@touch $@

$(DAFT)/.installed: benchmarks/requirements-daft.txt $(VENV)/.installed-dev | $(DAFT)/bin/pip
	$(DAFT)/bin/pip install --quiet --requirement $< \
		$$($(VENV)/bin/pip freeze | grep -E '^(numpy|onnxruntime|onnxruntime-gpu)==')
	@touch $@

$(SHAP)/.installed: benchmarks/requirements-shap.txt
	$(NEW_PYTHON) -m venv $(SHAP)
	$(SHAP)/bin/pip $(INSTALL) --requirement $<
	@touch $@

$(FLOOR)/synapse/.fetched: benchmarks/packages-synapse.txt | $(FLOOR)/.installed
	$(FLOOR)/bin/python scripts/with_java.py $(FLOOR)/bin/python scripts/fetch_jars.py $< $(@D)
	@touch $@
