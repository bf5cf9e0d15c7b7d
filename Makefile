# Each target sets up what it needs in .venv. It takes Python 3.11 or later and a C compiler.

PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

SOURCES := meson.build meson.options $(wildcard pyx/*) $(shell find pytiml -name '*.py' -o -name '*.pyi')
# Without build isolation, so that only what changed is compiled again.
INSTALL := $(BIN)/pip install --quiet --no-build-isolation --config-settings=build-dir=build

.PHONY: demo test test-torch test-mpi lint examples benchmark clean
.PRECIOUS: .venv/with-%
.NOTPARALLEL:

demo: .venv/installed
	$(BIN)/pytiml train examples/fashion.toml examples/fashion-sample -o fashion.safetensors
	$(BIN)/pytiml eval fashion.safetensors examples/fashion-sample

test: .venv/with-test
	$(BIN)/pytest

test-torch: .venv/with-test .venv/with-torch
	$(BIN)/pytest -m torch

test-mpi: .venv/with-test .venv/with-test-mpi
	$(BIN)/pytest -m mpi

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint pyx/*.pyx pyx/*.pxi pyx/*.pxd
	$(BIN)/mypy

examples: .venv/with-plot
	$(BIN)/python examples/threads.py
	$(BIN)/python examples/segment.py
	$(BIN)/python examples/denoise.py

benchmark: .venv/with-torch
	$(BIN)/python tools/benchmark.py $(TABLES)

clean:
	rm -rf .venv build

.venv/tools: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'pip>=23.1' 'meson-python>=0.16' 'cython>=3.1' ninja
	touch $@

.venv/installed: .venv/tools $(SOURCES)
	@echo "Building pytiml. The first time, this takes a few minutes."
	$(INSTALL) .
	touch $@

.venv/with-%: .venv/tools | .venv/installed
	$(INSTALL) '.[$*]'
	touch $@
