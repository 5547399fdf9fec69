PYTHON ?= python3
VENV ?= .venv
BENCH_VENV = build/bench

.PHONY: demo test check test-clients soak bench

demo: $(VENV)/ready
	$(VENV)/bin/python docs/demo.py

test: $(VENV)/ready
	$(VENV)/bin/pytest -q -n 4 --dist loadfile

check: $(VENV)/ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy --platform linux
	$(VENV)/bin/mypy --platform darwin
	$(VENV)/bin/mypy example_plugins/git/git_tools.py example_plugins/*/runic_*
	$(VENV)/bin/lint-imports

test-clients: $(VENV)/ready
	$(VENV)/bin/pytest -m real_clients

soak: $(VENV)/ready
	$(VENV)/bin/python -m tests.soak

# Measures an ordinary install, not an editable one.
bench: $(VENV)/ready
	$(VENV)/bin/uv venv --quiet --allow-existing --python $(VENV)/bin/python $(BENCH_VENV)
	$(VENV)/bin/uv pip install --quiet --compile-bytecode --python $(BENCH_VENV) --reinstall-package runic-mcp '.[bench]'
	$(BENCH_VENV)/bin/python -I tests/benchmarks/run.py $(PARTS)

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@
