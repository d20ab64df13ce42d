PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint bench sweep report wheel

demo: $(VENV)/.with-demo
	$(BIN)/python examples/demo.py

test: $(VENV)/.with-test
	$(BIN)/python -m pytest -q -n auto --dist loadfile

lint: $(VENV)/.with-test $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks $(WORKLOADS)

sweep: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks.sweep $(SERIES)

report: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks.report

# Installs the package elsewhere, from a wheel and from git, with only what it requires.
wheel: $(BIN)/python
	bash tests/install/check.sh $(abspath $(BIN)/python)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
