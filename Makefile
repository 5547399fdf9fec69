# `make test PYTHON=python3.14 VENV=build/py314` tests on another Python, and leaves .venv alone.
PYTHON ?=
VENV ?= .venv
BENCH_VENV = build/bench
MINIMUM_VENV = build/minimum
PYTEST = pytest -q -n 4 --dist loadfile $(TESTS)

.PHONY: demo test test-minimum check test-clients conformance soak bench screenshot new-venv

demo: $(VENV)/ready
	$(VENV)/bin/python docs/demo.py

test: $(VENV)/ready
	$(VENV)/bin/$(PYTEST)

# Each dependency is at the lowest version that pyproject.toml allows and that has a wheel for this Python.
test-minimum: $(VENV)/ready
	$(VENV)/bin/uv venv --quiet --clear --python $(VENV)/bin/python $(MINIMUM_VENV)
	$(VENV)/bin/uv pip install --quiet --python $(MINIMUM_VENV) --resolution lowest-direct \
		--only-binary :all: --no-binary runic-mcp --editable '.[dev]'
	$(MINIMUM_VENV)/bin/$(PYTEST)

check: $(VENV)/ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy --platform linux
	$(VENV)/bin/mypy --platform darwin
	$(VENV)/bin/mypy example_plugins/git/git_tools.py example_plugins/*/runic_*
	$(VENV)/bin/lint-imports

test-clients: $(VENV)/ready
	$(VENV)/bin/pytest -m real_clients

conformance: $(VENV)/ready
	$(VENV)/bin/pytest -v --tb=short tests/conformance/suite.py

soak: $(VENV)/ready
	$(VENV)/bin/python -m tests.soak

screenshot: $(VENV)/ready
	$(VENV)/bin/python docs/screenshot.py

# Measures an ordinary install, not an editable one. `make bench PARTS="peers servers" BASELINE=414ca3b` picks parts,
# and measures that git revision beside this checkout. QUICK=1 only checks that the benchmark works.
bench: $(VENV)/ready
	$(VENV)/bin/uv venv --quiet --allow-existing --python $(VENV)/bin/python $(BENCH_VENV)
	$(VENV)/bin/uv pip install --quiet --compile-bytecode --python $(BENCH_VENV) --reinstall-package runic-mcp '.[bench]'
	$(BENCH_VENV)/bin/python -I tests/benchmarks/run.py $(PARTS) $(if $(BASELINE),--baseline "$(BASELINE)") $(if $(QUICK),--quick)

# The virtual environment

# A Mac's own python3 is too old, and a newer one often has only its versioned name.
PYTHON_CANDIDATES = python3 python3.14 python3.13 python3.12 python3.11 python "$$HOME"/.pyenv/versions/3*/bin/python3
# Arguments that make a suitable Python print its real path, and any other fail.
PRINT_PATH = -c 'import ensurepip, os, sys; sys.exit(1) if sys.version_info < (3, 11) else print(os.path.realpath(sys.executable))' 2>/dev/null
# `ready` holds this once the install has finished. The paths are in it because an environment cannot be moved.
FINISHED = $(CURDIR) $(abspath $(VENV))
# An environment with no `ready` is the user's own, and is kept if its Python will do.
VENV_IS_USABLE := $(shell python=$$($(VENV)/bin/python $(PRINT_PATH)) && [ -e $(VENV)/pyvenv.cfg ] \
	$(if $(PYTHON),&& [ "$$python" = "$$("$(PYTHON)" $(PRINT_PATH))" ]) \
	&& { [ ! -e $(VENV)/ready ] || { [ "$$(cat $(VENV)/ready)" = "$(FINISHED)" ] && $(VENV)/bin/pytest --version; }; } \
	>/dev/null 2>&1 && echo yes)

$(VENV)/ready: pyproject.toml $(if $(VENV_IS_USABLE),,new-venv)
	@echo unfinished > $@
	@$(VENV)/bin/python -m pip --version >/dev/null 2>&1 || $(VENV)/bin/python -m ensurepip >/dev/null
	$(VENV)/bin/python -m pip install --quiet --prefer-binary --editable '.[dev]'
	@echo "$(FINISHED)" > $@

new-venv:
	@for candidate in $(if $(PYTHON),"$(PYTHON)",$(PYTHON_CANDIDATES)); do \
		python=$$("$$candidate" $(PRINT_PATH)) && break; \
	done; \
	if [ -z "$$python" ]; then \
		echo "runic-mcp needs Python 3.11 or later, with its venv module. $(if $(PYTHON),$(PYTHON) is not such a Python,None was found)." >&2; \
		echo "Install one (macOS: brew install python; Debian or Ubuntu: apt install python3-venv) and run make again," >&2; \
		echo "or name one: make $(MAKECMDGOALS) PYTHON=/path/to/python3" >&2; \
		exit 1; \
	fi; \
	if [ $(VENV) != .venv ] && [ ! -e $(VENV)/pyvenv.cfg ] && [ -n "$$(ls -A $(VENV) 2>/dev/null)" ]; then \
		echo "$(VENV) has files in it and is not a virtual environment. Set VENV to another folder." >&2; \
		exit 1; \
	fi; \
	echo "Making $(VENV) with $$python"; \
	"$$python" -m venv --clear --without-pip $(VENV) && echo unfinished > $(VENV)/ready
