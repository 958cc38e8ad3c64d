PYTHON ?= python3
BIN := .venv/bin

.PHONY: run bench test test-agents test-intercept test-real-model lint constraints

run: .venv/.run
	$(BIN)/loopguard serve $(ARGS)

# Many tests mostly wait, so there are more workers than cores.
WORKERS ?= $(shell expr $$(nproc 2> /dev/null || getconf _NPROCESSORS_ONLN) + 4)
test: .venv/.dev
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

# For mitmproxy and for some of the third-party agents.
PYTHON_312 ?= $(or $(wildcard .cache/tools/bin/python3.12),python3.12)

# Third-party agents run with no network but loopback, so they are installed first.
# To install only some, name their sets: make test-agents SETS='. py' ARGS='-k codex'
LOOPGUARD_CLIENTS ?= .cache/clients
test-agents: .venv/.dev
	AGENTS_PYTHON="$(PYTHON_312)" tools/agents/install.sh "$(LOOPGUARD_CLIENTS)" $(SETS)
	LOOPGUARD_CLIENTS="$(LOOPGUARD_CLIENTS)" unshare -n $$([ "$$(id -u)" = 0 ] || echo -r) \
		sh -c 'ip link set lo up && exec "$$@"' sh \
		$(BIN)/pytest -m agents --figures --fail-if-none-ran tests $(ARGS)

# mitmproxy needs Python 3.12 and pins its own dependencies, so it gets a second environment.
# With AGENTS=1, the real agents are run through it too.
INTERCEPT := .cache/venv-intercept
INTERCEPT_PYTHON ?= $(PYTHON_312)
test-intercept: $(INTERCEPT)/.dev
	$(INTERCEPT)/bin/mypy --cache-dir $(INTERCEPT)/mypy --untyped-calls-exclude mitmproxy addons
	$(INTERCEPT)/bin/pytest -k 'intercept or mitmdump' tests/conformance tests/frontends $(ARGS)
	$(if $(AGENTS),$(MAKE) test-agents BIN=$(INTERCEPT)/bin -o .venv/.dev SETS=. ARGS='-k intercept')

# Our pins hold for all that mitmproxy does not pin itself.
$(INTERCEPT)/.dev: pyproject.toml constraints.txt
	$(INTERCEPT_PYTHON) -m venv $(INTERCEPT)
	$(INTERCEPT)/bin/pip install --quiet mitmproxy==12.3.2
	$(INTERCEPT)/bin/pip show mitmproxy | sed -n 's/^Requires: //p' | tr -s ', ' '\n' \
		| sed 's/[-_]/./g; s/.*/^&==/' | grep -vif - constraints.txt > $(INTERCEPT)/constraints.txt
	$(INTERCEPT)/bin/pip install --quiet -c $(INTERCEPT)/constraints.txt -e '.[dev,intercept]'
	@touch $@

test-real-model: .venv/.dev
	$(BIN)/pytest -m real_model --figures --fail-if-none-ran tests/real_model $(ARGS)

# The gateways that LoopGuard is measured against get environments of their own, under .cache.
bench: .venv/.dev
	$(BIN)/pip install --quiet -c constraints.txt -e '.[bench]'
	$(BIN)/python -m benchmarks.rig.peers
	$(BIN)/python -m benchmarks.proxies $(or $(ARGS),--plot docs/images/cpu.png)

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
