PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed-demo
	@$(BIN)/python examples/demo.py

test: .venv/installed-test .venv/node/installed
	$(BIN)/python -m pytest -n auto --dist worksteal

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

# The last gitlab-ci-local that runs on Node.js 20. Without npm, the tests that need it are skipped.
.venv/node/installed: | $(BIN)/pip
	if command -v npm >/dev/null; then \
	  npm install --prefix .venv/node --ignore-scripts --no-package-lock --no-audit --no-fund --loglevel=error \
	    gitlab-ci-local@4.73.0 && touch $@; \
	fi

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "flakefix needs Python 3.11 or newer, and $(PYTHON) is older or missing." \
	       "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv .venv
