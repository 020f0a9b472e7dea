PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-docs lint install

demo: .venv/.product
	$(BIN)/pointsea sweep quickstart --out runs/quickstart

test: .venv/.tools
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m 'not commands'

test-docs: .venv/.tools
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m commands

# mypy reads the tree as it is installed, with tune/ and analysis/ inside the package.
lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -Rp pointsea build/typed/ && cp -Rp tune analysis build/typed/pointsea/
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache pointsea

install: .venv/.tools

.venv/.product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.tools: .venv/.product
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
