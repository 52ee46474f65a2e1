# Each target sets up .venv with what it needs. Only Python 3.14+ and make have to be there.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-long lint bench
# Two pips must not write to one environment at once.
.NOTPARALLEL:

demo: $(VENV)/.plait
	$(BIN)/python examples/demo.py

test: $(VENV)/.extra-test
	$(BIN)/python -m pytest -n 2 $(ARGS)

test-long: export HYPOTHESIS_PROFILE = long
test-long: test

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These two variables hold OpenBLAS to older kernels, which would be unfair to NumPy.
bench: $(VENV)/.extra-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Plait needs Python 3.14+: make PYTHON=python3.14")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.plait: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.extra-%: pyproject.toml | $(BIN)/pip
	@test $* != bench || $(BIN)/python -c 'import sys; sys.version_info < (3, 15) or sys.exit("ONNX Runtime has no build for Python 3.15: make bench PYTHON=python3.14 VENV=.venv314")'
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
