# Each target sets up what it needs in .venv, so a fresh clone needs only Python and make.

PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 2
SECONDS ?= 600
SEED ?= 0
BIN := $(VENV)/bin
NEWEST := .venv-newest
ARM := .venv-arm

.PHONY: test test-rest test-newest test-arm test-arm-short lint format demo fuzz docs bench conformance clean
.PRECIOUS: $(VENV)/.has-%

# Many tests start a process, which is slow where Python is told to write no bytecode.
test: lint
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n $(WORKERS)

# Everything that `test` leaves out. Each change to src gives the fuzzer programs that it has not seen.
test-rest: $(VENV)/.has-test
	$(BIN)/pytest -q -n $(WORKERS) -m exhaustive
	$(BIN)/python tests/fuzz/planted.py
	$(BIN)/python tests/fuzz/hunt.py --first $$((0x$$(git rev-parse --short=7 HEAD:src))) --count 1000

test-newest: $(NEWEST)/.has-libraries
	NEWEST_LIBRARIES=1 $(NEWEST)/bin/pytest -q -n $(WORKERS) tests/libraries/test_newest.py

# AArch64, emulated by qemu. It cannot show faults that need a weakly ordered memory.
test-arm-short: $(ARM)/python
	SUNSU_THREADS=2 SUNSU_CACHE_MB=0 $(ARM)/python tools/arm/check.py

test-arm: test-arm-short
	$(ARM)/python tests/fuzz/hunt.py --first $(SEED) --count 300 --batch 100

lint: $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.has-test
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

demo: $(VENV)/.has-demo
	$(BIN)/python examples/digits.py

fuzz: $(VENV)/.has-demo
	$(BIN)/python tests/fuzz/hunt.py --first $(SEED) --seconds $(SECONDS)

docs: $(VENV)/.has-demo
	$(BIN)/python tools/api_reference.py out/api

# For example: make conformance PYTHON=python3.13 OPTIONS="optax nnx --sample 200"
conformance: $(NEWEST)/.has-libraries
	$(NEWEST)/bin/pip install --quiet -r conformance/requirements.txt
	$(NEWEST)/bin/python -m conformance $(OPTIONS)

# It keeps its own environments in .venv-bench. BENCH=--help lists its options.
bench:
	$(PYTHON) benchmarks/run.py $(BENCH)

clean:
	rm -rf $(VENV) .venv-* out .mypy_cache .pytest_cache .ruff_cache .import_linter_cache

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# Installs the project with the extra that the stem names.
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

# PYTHON must be 3.13. gymnax declares an older JAX than the others, though it runs on theirs.
$(NEWEST)/.has-libraries: pyproject.toml tests/libraries/newest/requirements.txt
	$(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/pip install --quiet --editable . pytest-xdist -r tests/libraries/newest/requirements.txt
	$(NEWEST)/bin/pip install --quiet --no-deps gymnax==1.1.0
	touch $@

$(ARM)/python: pyproject.toml tools/arm/setup.sh | $(BIN)/pip
	tools/arm/setup.sh $(BIN)/python $(ARM)
