PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test lint test-cpu test-gpu test-bounds bench

demo: .venv/has-package
	$(BIN)/driveops demo $(FRAME)

test: lint test-cpu test-gpu

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-cpu: .venv/has-dev
	$(PYTEST)

# On a GPU if there is one, else in Triton's interpreter. Either way every kernel is also compiled for four GPUs.
test-gpu: .venv/has-dev
	$(PYTEST) --gpu

# Every load and store of the CPU kernels is checked against its buffer.
test-bounds: .venv/has-dev
	DRIVEOPS_CHECK_BOUNDS=1 $(PYTEST)

bench: .venv-peers/has-peers
	.venv-peers/bin/driveops bench $(ARGS)

.venv/has-package: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e .
	touch $@

.venv/has-dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ .venv/has-package

.venv-peers/has-peers: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install -e '.[peers]'
	touch $@
