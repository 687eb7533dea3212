PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS := .venv-peers
# Tests and benchmarks start Ray, so they run under a wrapper that cuts off the network, if any.
WRAP ?= $(wildcard ../shared/offline)

PYTEST := $(WRAP) $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -q

.PHONY: demo test test-statistical lint bench install install-dev

demo: install
	$(BIN)/fedpriv simulate scenarios/mnist_2party.yaml

test: install-dev
	$(PYTEST) -m 'not statistical' $(ARGS)

# pytest exits with 5 when ARGS selects no statistical test, which is no failure.
test-statistical: install-dev
	$(PYTEST) -m statistical $(ARGS) || [ $$? = 5 ]

lint: install-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install $(PEERS)/.installed
	$(WRAP) $(BIN)/python benchmarks/run.py --peers $(PEERS)/bin/python $(ARGS)

install: $(VENV)/.installed
install-dev: $(VENV)/.installed-dev

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ $(VENV)/.installed

$(PEERS)/.installed: benchmarks/peers/requirements.txt constraints.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --constraint constraints.txt --requirement $<
	touch $@
