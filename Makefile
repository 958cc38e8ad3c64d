PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-agents test-real-model lint constraints

run: .venv/.run
	$(BIN)/loopguard serve $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n auto $(ARGS)

# Third-party agents run with no network but loopback, so they are installed first.
LOOPGUARD_CLIENTS ?= .cache/clients
test-agents: .venv/.dev
	[ ! -d ../shared/clients ] || [ -x "$(LOOPGUARD_CLIENTS)/py/bin/python" ] \
		|| ../shared/clients/install.sh "$(LOOPGUARD_CLIENTS)"
	LOOPGUARD_CLIENTS="$(LOOPGUARD_CLIENTS)" unshare -n $$([ "$$(id -u)" = 0 ] || echo -r) \
		sh -c 'ip link set lo up && exec "$$@"' sh $(BIN)/pytest -m agents --figures tests/agents $(ARGS)

test-real-model: .venv/.dev
	$(BIN)/pytest -m real_model --figures tests/real_model $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Pins what is installed now.
constraints: .venv/.dev
	$(BIN)/pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "LoopGuard needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	@touch $@ .venv/.run
