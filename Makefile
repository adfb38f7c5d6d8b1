PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-live lint

demo: .venv/installed
	$(BIN)/llmload run quickstart

test: .venv/installed-dev
	$(BIN)/pytest -n 2

# Needs Chromium, Prometheus and root (for network namespaces): see docs/development.md.
test-slow: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m "(slow or browser) and not live"

# Needs the real servers that .ci/run starts.
test-live: .venv/installed-dev
	$(BIN)/pytest -m live -rs

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ .venv/installed
