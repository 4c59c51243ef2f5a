# Each target does its own set-up, in a virtual environment, with the locked versions.

PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2

BIN := $(abspath $(VENV))/bin
SOURCES := __init__.py __main__.py errors.py isolation.py dialects passes compiler tools benchmarks

# XLA's CUDA libraries are gigabytes large, and of no use without a GPU.
BENCH_SETUP := $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),bench-gpu,bench)

.PHONY: demo test test-slow lint format bench lock

demo: $(VENV)/.base
	"$(BIN)/python" examples/demo.py

test: $(VENV)/.test
	"$(BIN)/lit" --succinct --verbose --no-progress-bar -j $(JOBS) test examples
	"$(BIN)/python" -m pytest -n $(JOBS)

test-slow: $(VENV)/.test
	"$(BIN)/python" -m pytest -n $(JOBS) -m slow

# mypy takes a package's name from its folder, so it sees the root through a link named ongrain.
lint: $(VENV)/.lint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && cd "$$scratch" && \
	  ln -s "$(CURDIR)" ongrain && \
	  "$(BIN)/mypy" --strict --config-file ongrain/pyproject.toml \
	    --cache-dir "$(CURDIR)/.mypy_cache" $(addprefix ongrain/,$(SOURCES))
	"$(BIN)/lint-imports" --no-cache

format: $(VENV)/.lint
	"$(BIN)/ruff" check --select I --fix .
	"$(BIN)/ruff" format .

# To pick workloads or groups: make bench ARGS="byte_transpose concat"
bench: $(VENV)/.$(BENCH_SETUP)
	"$(BIN)/python" -m ongrain.benchmarks $(ARGS)

# Takes the newest versions that pyproject.toml allows. Run it with the oldest supported Python.
lock:
	scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && $(PYTHON) -m venv "$$scratch" && \
	  "$$scratch/bin/pip" install --quiet --editable '.[test,lint,bench]' && \
	  { echo '# The versions that the Makefile installs. `make lock` rewrites this file.' && \
	    "$$scratch/bin/pip" list --format freeze --exclude-editable \
	      --exclude pip --exclude setuptools | sed 's/+.*//'; } > "$$scratch/lock" && \
	  mv "$$scratch/lock" requirements.lock

# A file in the environment records that an extra is installed.
EXTRAS := base test lint bench bench-gpu
$(addprefix $(VENV)/.,$(EXTRAS)): $(VENV)/.%: pyproject.toml requirements.lock
	test -x "$(BIN)/python" || $(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet --constraint requirements.lock \
	  --editable '.$(if $(filter-out base,$*),[$*])'
	touch $@
