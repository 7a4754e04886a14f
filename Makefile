PYTHON ?= python3
BIN := .venv/bin
FOLDERS := models streamer adapters tools

.PHONY: demo docs test test-bounds lint types

demo: .venv/.run
	$(BIN)/sonograde demo $(ARGS)

docs: .venv/.run
	$(BIN)/python -m sonograde.tools.reference docs/reference

# This includes the examples in the docstrings of models/, which tests/models/test_examples.py runs.
test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# numba does not tell checked kernels from unchecked ones in its cache, so these have a cache of their own.
test-bounds: .venv/.dev
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/.venv/bounds-cache \
		$(BIN)/pytest -n 2 --dist loadfile tests/models tests/streamer $(ARGS)

lint: types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

# mypy cannot follow an editable install's mapping, so it reads the folders through links.
types: .venv/.dev
	@mkdir -p .venv/types/sonograde
	@for folder in $(FOLDERS); do ln -sfn ../../../$$folder .venv/types/sonograde/$$folder; done
	MYPYPATH=.venv/types $(BIN)/mypy $(addprefix -p sonograde.,$(FOLDERS))

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/.run
