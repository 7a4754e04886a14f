PYTHON ?= python3
BIN := .venv/bin
FOLDERS := models streamer adapters tools
BY_FILE := --dist loadfile --no-loadscope-reorder

# Without bytecode, each of the many processes that the tests start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-bounds test-wheel lint types

demo: .venv/.run
	$(BIN)/sonograde demo $(ARGS)

docs: .venv/.run
	$(BIN)/python -m sonograde.tools.reference docs/reference

# This includes the examples in the docstrings of models/, which tests/models/test_examples.py runs.
# With more processes than cores, a test's service can fall behind its frames.
test: .venv/.dev
	$(BIN)/pytest -n 2 $(BY_FILE) $(ARGS)

# numba does not tell checked kernels from unchecked ones in its cache, so these have a cache of their own.
test-bounds: .venv/.dev
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/.venv/bounds-cache \
		$(BIN)/pytest -n 2 $(BY_FILE) tests/models tests/streamer $(ARGS)

# Installs a wheel in a folder outside the checkout, and runs and type-checks the example from there.
test-wheel: .venv/.dev
	$(BIN)/python tests/check_wheel.py

lint: types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=.venv/types $(BIN)/lint-imports

# mypy and the import check cannot follow an editable install's mapping, so they read the folders through links.
types: .venv/.dev
	@mkdir -p .venv/types/sonograde
	@for folder in $(FOLDERS); do ln -sfn ../../../$$folder .venv/types/sonograde/$$folder; done
	@ln -sfn ../../../tools/top_level/__init__.py .venv/types/sonograde/__init__.py
	MYPYPATH=.venv/types $(BIN)/mypy -p sonograde

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/.run
