# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
DEMO_READY := .venv/demo-installed
TESTS ?= tests
SOURCE ?= streampca,adapters

.PHONY: demo test coverage lint bench soak docs

demo: $(DEMO_READY)
	$(BIN)/python examples/photographs.py
	$(BIN)/python examples/plant.py

test: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

# Kernels run as plain Python, so that their lines count. That is slow, so choose a part:
# make coverage TESTS=tests/streams SOURCE=streampca/streams
coverage: $(READY)
	NUMBA_DISABLE_JIT=1 $(BIN)/python -m coverage run --source=$(SOURCE) -m pytest -q $(TESTS)
	$(BIN)/python -m coverage report --show-missing --skip-covered

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy streampca

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(READY)
	$(BIN)/python -m benchmarks.soak

docs: $(READY)
	$(BIN)/mkdocs build --strict
	@echo "Open site/index.html"

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The demo only reads scikit-image's photographs, so it needs none of that package's dependencies.
$(DEMO_READY): pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable .
	$(BIN)/pip install --quiet --no-compile --no-deps scikit-image
	touch $@

$(READY): pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
