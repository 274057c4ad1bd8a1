PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test long lint bench soak wheel

demo: $(VENV)/.installed
	@$(BIN)/sensed demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(PYTEST_FLAGS)

# With the cases that have over a minute of signal at their full length.
long: $(VENV)/.installed-dev
	SENSED_LONG_TESTS=1 $(BIN)/pytest $(PYTEST_FLAGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.installed
	@$(BIN)/sensed bench

soak: $(VENV)/.installed
	$(BIN)/python -m sensed.lab.soak

wheel: $(VENV)/.installed-dev
	$(BIN)/python -m build --wheel

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed
