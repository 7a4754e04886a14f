PYTHON ?= python3
BIN := .venv/bin
FOLDERS := models streamer adapters tools

.PHONY: demo test lint types

demo: .venv/.run
	$(BIN)/sonograde demo $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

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
