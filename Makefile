ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS := Scripts
else
PYTHON ?= python3
SCRIPTS := bin
endif
VENV ?= .venv
LOWEST_VENV ?= .venv-lowest
# Exact versions to install beside the extras. `PINS=` keeps the PyTorch that is already there.
PINS ?= torch==2.13.0

BIN := $(VENV)/$(SCRIPTS)
PY := $(BIN)/python
PYTEST := $(PY) -m pytest -n 2 --dist loadfile

.PRECIOUS: $(VENV)/.%
.PHONY: demo test quick quick-tests lowest lint docs wheel jupyter tutorials benchmarks

demo: $(VENV)/.core
	$(PY) tutorials/demo.py

test: lint docs
	$(PYTEST)

quick: lint quick-tests

quick-tests: $(VENV)/.dev
	$(PYTEST) -m "not slow"

# The lowest versions have wheels for Python 3.11 and 3.12 only.
lowest:
	$(MAKE) quick-tests VENV=$(LOWEST_VENV) PINS="$(shell $(PYTHON) .ci/lowest.py)"

lint: $(VENV)/.dev
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(PY) -m sphinx -q -W --keep-going docs build/html

wheel: $(VENV)/.dev
	rm -rf dist
	$(PY) -m build --wheel

# Strawberry Fields brings lark-parser, which overwrites the files of the lark that Jupyter needs.
# Both work with lark's files, so those are put back.
jupyter: $(VENV)/.tutorials
	$(PY) -m pip install -q --force-reinstall --no-deps lark

tutorials: jupyter
	$(PY) -m jupyterlab tutorials

benchmarks: $(VENV)/.benchmarks
	$(PY) -m benchmarks

$(BIN):
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)
	$(PY) -m pip install -q -e .
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)
	$(PY) -m pip install -q -e ".[$*]" $(PINS)
	touch $@
