PYTHON ?= python3
# The tests and benchmarks start the command hundreds of times, and each start would compile it anew.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin

.PHONY: demo test test-all lint format docs conformance benchmark faults agents

demo: .venv/.installed
	$(BIN)/python examples/demo.py

test: .venv/.installed-dev tests/node/node_modules
	$(BIN)/pytest -n 3 $(ARGS)

test-all:
	$(MAKE) test ARGS="--all $(ARGS)"

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/.installed
	$(BIN)/python docs/generate.py

conformance: .venv/.installed-dev
	$(BIN)/python -m tests.conformance $(ARGS)

benchmark: .venv/.installed-dev .venv/fastmcp/.installed
	$(BIN)/python -m benchmarks $(ARGS)

faults: .venv/.installed-dev
	$(BIN)/python -m tests.faults $(ARGS)

agents: .venv/.installed-dev tests/real_agents/node_modules
	tests/real_agents/isolated.sh $(BIN)/pytest tests/real_agents/scenarios.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed

# Apart from the rest, so that what it installs cannot change the others' start-up.
.venv/fastmcp/.installed: | $(BIN)/python
	$(PYTHON) -m venv .venv/fastmcp
	.venv/fastmcp/bin/python -m pip install --quiet 'fastmcp>=4.2,<4.3'
	touch $@

# The real servers and clients that some tests run. Without npm, those tests are skipped and say so.
tests/node/node_modules: tests/node/package.json
	if command -v npm >/dev/null; then cd tests/node && npm install --silent --no-package-lock --ignore-scripts && touch node_modules; fi

# Claude Code's install script puts its program in place, so scripts are allowed here.
tests/real_agents/node_modules: tests/real_agents/package.json
	cd tests/real_agents && npm install --silent --no-package-lock && touch node_modules
