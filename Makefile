PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-slow test-docs lint install

demo: .venv/.product
	$(BIN)/pointsea sweep quickstart --out runs/quickstart

test: .venv/.tools
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m 'not slow and not commands'

test-slow: .venv/.tools
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m 'slow and not commands'

test-docs: .venv/.tools
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m commands

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy pointsea

install: .venv/.tools

.venv/.product: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.tools: .venv/.product
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
