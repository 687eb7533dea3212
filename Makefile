PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS := .venv-peers
LOWEST ?= .venv-lowest
# Which build of PyTorch: auto, cpu or default. See docs/running.md.
TORCH ?= auto
# Tests and benchmarks start Ray, so they run under a wrapper that cuts off the network, if any.
WRAP ?= $(wildcard ../shared/offline)

# The tests' reference for survival. Its own requirements would hold pandas below what users get.
LIFELINES := --no-deps 'lifelines>=0.30,<0.31'

PYTEST := pytest -n auto --maxprocesses 4 --dist worksteal -q

.PHONY: demo test test-statistical test-real-model test-lowest lint bench install install-dev

demo: install
	$(BIN)/fedpriv simulate scenarios/mnist_2party.yaml

test: install-dev
	$(WRAP) $(BIN)/$(PYTEST) -m 'not statistical and not real_model' $(ARGS)

# pytest exits with 5 when ARGS selects no statistical test, which is no failure.
test-statistical: install-dev
	$(WRAP) $(BIN)/$(PYTEST) -m statistical $(ARGS) || [ $$? = 5 ]

# These download pretrained models, so they need the network.
test-real-model: install-dev
	$(BIN)/pytest -q -m real_model $(ARGS)

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/fedpriv --help >/dev/null
	$(LOWEST)/bin/tensorboard --version
	$(WRAP) $(LOWEST)/bin/$(PYTEST) -m 'not statistical and not real_model' $(ARGS)

lint: install-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install-dev $(PEERS)/.installed
	$(WRAP) $(BIN)/python benchmarks/run.py --peers $(PEERS)/bin/python $(ARGS)

install: $(VENV)/.installed
install-dev: $(VENV)/.installed-dev

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python scripts/install_torch.py $(TORCH)
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python scripts/install_torch.py $(TORCH)
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	$(BIN)/pip install $(LIFELINES)
	touch $@ $(VENV)/.installed

$(LOWEST)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python scripts/install_torch.py $(TORCH)
	$(LOWEST)/bin/python scripts/lowest_versions.py >$(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --no-compile --constraint $(LOWEST)/constraints.txt --editable '.[dev]'
	$(LOWEST)/bin/pip install $(LIFELINES)
	touch $@

$(PEERS)/.installed: benchmarks/peers/requirements.txt constraints.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python scripts/install_torch.py $(TORCH)
	$(PEERS)/bin/pip install --constraint constraints.txt --requirement $<
	touch $@
