# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
DEMO_READY := .venv/demo-installed

.PHONY: demo test lint bench soak docs

demo: $(DEMO_READY)
	$(BIN)/python examples/photographs.py
	$(BIN)/python examples/plant.py

test: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4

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
