# Each target sets up what it needs in .venv. Choose the interpreter with `make test PYTHON=python3.12`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-versions lint format bench corpus

demo: .venv/.core
	@$(BIN)/loudly demo
	@echo "To have the loudly command in this shell: . $(BIN)/activate" >&2

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --quiet $(ARGS)

# The whole suite on each Python, and on the oldest dependencies. For one: `make test-versions VERSIONS=oldest`.
VERSIONS ?= 3.11 3.12 3.13 oldest

test-versions: .venv/.uv
	@.ci/versions "$(VERSIONS)" $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Every benchmarks/*.py, but for corpus.py and shared code, whose names start with `_`.
# For one: `make bench BENCH=recorder`.
BENCH ?= $(filter-out _% corpus,$(sort $(basename $(notdir $(wildcard benchmarks/*.py)))))

bench: .venv/.bench
	@status=0; for name in $(BENCH); do \
		printf '\n## %s\n\n' $$name; $(BIN)/python benchmarks/$$name.py $(ARGS) || status=1; \
	done; exit $$status

# What the working tree changes in the runs of $LOUDLY_TEST_DATA. Since a commit: `make corpus ARGS=main`.
corpus: .venv/.core
	@$(BIN)/python benchmarks/corpus.py $(ARGS)

.venv/.made:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "loudly needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@touch $@

.venv/.uv: .venv/.made constraints.txt
	$(INSTALL) uv
	@touch $@

.venv/.core: .venv/.made pyproject.toml constraints.txt
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: .venv/.made pyproject.toml constraints.txt
	$(INSTALL) --editable ".[dev,dev-integrations]"
	@touch .venv/.core $@

.venv/.bench: .venv/.dev
	$(INSTALL) --editable ".[dev,dev-integrations,bench]"
	@touch $@
