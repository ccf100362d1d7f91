PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4
TOUR := runs/$(shell date +%Y%m%d-%H%M%S)

.PHONY: install run lint test test-all test-lowest

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

run: install
	$(BIN)/shotorder run notes --out $(TOUR)-notes
	$(BIN)/shotorder confirm $(TOUR)-notes --vote 3
	$(BIN)/shotorder export $(TOUR)-notes --vote 3 --out $(TOUR)-prompt
	$(BIN)/shotorder audit $(TOUR)-notes

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST) -m "not slow" --quick

test-all: lint
	$(PYTEST)

# Every direct dependency at its lower bound, in an environment of its own.
test-lowest:
	$(PYTHON) -m venv $(VENV)/lowest
	$(VENV)/lowest/bin/python -m pip install --quiet -c constraints-lowest.txt -e ".[math,peft,ray]" \
		hypothesis pytest
	OMP_NUM_THREADS=1 $(VENV)/lowest/bin/pytest \
		$(patsubst %,tests/test_%.py,adapters endpoint install outputs pins prepare ray run tasks)
