PYTHON ?= python3
BIN := .venv/bin
# pip compiles nothing below, so the first import of each module must keep its bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all check-device lint format

demo: .venv/installed
	$(BIN)/metalearn run --config experiments/configs/demo.toml --out runs/demo

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

test-all: lint
	$(BIN)/pytest -q -n 2 --dist loadfile

.PHONY: docs
docs: .venv/installed  # tests/test_site.py makes the same build, so `make test` covers it.
	$(BIN)/mkdocs build

check-device: .venv/installed
	$(if $(EXTRA),$(BIN)/python -m pip install --quiet --editable ".[$(EXTRA)]")
	$(BIN)/python -m tests.check_device

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPY_NUM_WORKERS=2 $(BIN)/mypy

format: .venv/installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip  # An old one takes twice as long.
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev,docs]"
	touch $@
