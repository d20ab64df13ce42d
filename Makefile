PYTHON ?= python3
VENV ?= .venv
FOLDER ?= build/gpu
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest -q -n auto --dist loadfile

# An NVIDIA GPU is used if there is one, unless JAX_PLATFORMS=cpu.
GPU := $(if $(filter cpu,$(JAX_PLATFORMS)),,$(shell nvidia-smi -L 2>/dev/null | grep '^GPU'))

ifdef GPU
# JAX's first process would take 75% of the GPU's memory, and each still needs some for its CUDA context.
export XLA_PYTHON_CLIENT_PREALLOCATE = false
PYTEST += --maxprocesses 8
endif

.PHONY: demo test lint bench gpu sweep report wheel jax-on-gpu torch-on-gpu

demo: $(VENV)/.with-demo $(if $(GPU),jax-on-gpu)
	$(BIN)/python examples/demo.py

test: $(VENV)/.with-test $(if $(GPU),jax-on-gpu)
	$(PYTEST)
ifdef GPU
# Most tests are small enough to be fitted in NumPy, so the engine's run again on the GPU alone.
	JAX_PLATFORMS=cuda $(PYTEST) --compiled tests/engine
endif

lint: $(VENV)/.with-test $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.with-bench $(if $(GPU),torch-on-gpu jax-on-gpu)
	$(BIN)/python -m benchmarks $(WORKLOADS)

gpu: $(VENV)/.with-test $(if $(GPU),$(VENV)/.with-bench-gpu)
	$(BIN)/python -m benchmarks.gpu --folder "$(FOLDER)" $(PARTS)

# The sweep's limits are those of a CPU.
sweep: $(VENV)/.with-bench
	JAX_PLATFORMS=cpu $(BIN)/python -m benchmarks.sweep $(SERIES)

report: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks.report

# Installs the package elsewhere, from a wheel and from git, with only what it requires.
wheel: $(BIN)/python
	bash tests/install/check.sh $(abspath $(BIN)/python)

# Both libraries fall back on the CPU when they cannot use the GPU.
UNSEEN = does not see the GPU that nvidia-smi lists. CUDA 13 needs driver 580 or later. \
	To use the CPU, set JAX_PLATFORMS=cpu.

jax-on-gpu: $(VENV)/.with-cuda
	@$(BIN)/python -c 'import jax, sys; jax.default_backend() == "gpu" or sys.exit("JAX $(UNSEEN)")'

torch-on-gpu: $(VENV)/.with-bench-gpu
	@$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch $(UNSEEN)")'

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
