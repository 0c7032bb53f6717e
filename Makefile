# Needs only make and Python 3.11 or later. The first run sets up $(VENV).
VENV ?= .venv
BIN := $(VENV)/bin
NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c '$(NEW_ENOUGH)' 2>/dev/null && echo $$python && exit; done; echo python3)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Installing compiles the kernel, so a change to it installs again.
BUILT_FROM := pyproject.toml setup.py constraints.txt $(wildcard stream_app/engine/_kernel*.?pp)

.PHONY: help demo test test-long test-tools test-hosted test-releases test-faults lint wheel constraints

help:
	@echo "make demo           stream real flights through Kafka, a worker and Redis (ARGS=--exit)"
	@echo "make test           run the tests against real servers (ARGS goes to pytest)"
	@echo "make test-long      run the tests that make test leaves out for their time"
	@echo "make test-tools     run the tests that need chromium, prometheus and promtool"
	@echo "make test-hosted    run the tests on clusters, with ACLs, tokens and failovers"
	@echo "make test-releases  run release 1's own code, from the git history, against today's"
	@echo "make test-faults    run the long suites of faults and awkward events (over an hour)"
	@echo "make lint           check style, types and the direction of imports"
	@echo "make wheel          build a wheel with the compiled kernel into dist/, and try it"
	@echo "make constraints    pin the newest versions that pyproject.toml allows"

demo: $(VENV)/.installed
	@$(BIN)/stream-app demo $(ARGS)

# Three at a time suit two cores, since many tests wait for a server.
test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile -m 'not long' $(ARGS)

test-long: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m long $(ARGS)

test-tools: $(VENV)/.installed-browser
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/web/browser tests/monitoring $(ARGS)

test-hosted: $(VENV)/.installed-dev
	$(BIN)/pytest tests/hosted $(ARGS)

test-releases: $(VENV)/.installed-dev
	$(BIN)/pytest tests/releases $(ARGS)

test-faults: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.bit_flips
	$(BIN)/python -m benchmarks.awkward_events
	$(BIN)/python -m benchmarks.fault_schedules

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For this machine's platform. On Linux, auditwheel marks it for all systems that can load it.
wheel: | $(BIN)/pip
	$(INSTALL) build
	rm -rf dist build/wheel
	$(BIN)/python -m build --outdir build/wheel .
ifeq ($(shell uname),Linux)
	$(INSTALL) auditwheel patchelf
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl
else
	mkdir dist && cp build/wheel/*.whl dist
endif
	$(PYTHON) -m venv build/wheel/trial
	build/wheel/trial/bin/pip install --quiet --disable-pip-version-check --only-binary :all: \
		--constraint constraints.txt dist/*.whl
	build/wheel/trial/bin/python -I -c 'import stream_app.engine._kernel'

constraints: | $(BIN)/pip
	$(INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --extra browser --universal --python-version 3.11 \
		--upgrade --no-header --no-annotate --quiet --output-file constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c '$(NEW_ENOUGH)' 2>/dev/null || { \
		echo "stream-app needs Python 3.11 or later, and $(PYTHON) is missing or older." \
			"Name a newer one: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILT_FROM) | $(BIN)/pip
	@echo "Installing stream-app into $(VENV)"
	@$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

$(VENV)/.installed-dev: $(BUILT_FROM) | $(BIN)/pip
	@echo "Installing stream-app and its development tools into $(VENV)"
	@$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-browser: $(VENV)/.installed-dev
	@$(INSTALL) --constraint constraints.txt --editable '.[browser]'
	@touch $@
