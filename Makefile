PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PRECIOUS: $(VENV)/.%
.PHONY: demo test quick lint docs test-torch wheel tutorials benchmarks

demo: $(VENV)/.core
	$(BIN)/python tutorials/demo.py

test: lint docs
	$(BIN)/pytest -n 2 --dist loadfile

quick: lint
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-torch: $(VENV)/.dev
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pytest tests/with_torch

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/sphinx-build -q -W --keep-going docs build/html

wheel: $(VENV)/.dev
	rm -rf dist
	$(BIN)/python -m build --wheel

tutorials: $(VENV)/.tutorials
	$(BIN)/jupyter lab tutorials

benchmarks: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
