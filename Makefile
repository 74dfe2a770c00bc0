PYTHON ?= python$(shell cat .python-version)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := .venv/.installed

.PHONY: demo test lint benchmark

demo: $(INSTALLED)
	$(BIN)/skyspot demo --overwrite

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make benchmark DATA=folder [ARGS="scanning -m runs/nwpu"]; ARGS=--help lists the parts and options.
benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/run.py $(or $(DATA),$(SKYSPOT_SAMPLE_DATA)) $(ARGS)

$(INSTALLED): pyproject.toml .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@
