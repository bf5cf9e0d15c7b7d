# Each target sets up what it needs in .venv. It takes Python 3.11 or later and a C compiler.

PYTHON ?= python3
BIN := .venv/bin
# For extras that pin another PyTorch than .venv has. What this environment lacks, it takes from .venv.
APART := build/apart
export PATH := $(CURDIR)/$(BIN):$(PATH)

SOURCES := meson.build meson.options $(shell find pyx pytiml -type f -not -name '*.pyc')
# Only the kernels that this processor runs. `pip install .` and wheels have all.
WIDE_BUILDS := $(shell grep -owE 'avx2|avx512f' /proc/cpuinfo | sort -u | tr -d f | paste -sd,)
# Python compiles the few modules that are used when it imports them, which is quicker than pip compiling all.
PIP_INSTALL := $(BIN)/pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
# Prints a list from pyproject.toml, so that what pytiml needs can be installed while it compiles.
listed = $(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))$(1), sep='\n')"
# A process per core. Workers that spin while they wait would take the other processes' time.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses=logical --dist=worksteal

.PHONY: demo test test-torch test-mpi test-sanitize test-emulated test-packages fuzz lint examples benchmark clean
.PHONY: same-bits same-speed test-zoo test-hub test-timm test-int8 test-defaults benchmark-onnx benchmark-tasks
.PHONY: test-slow test-c benchmark-c manual
.PRECIOUS: .venv/with-% $(APART)/with-%
.NOTPARALLEL:

demo: .venv/installed
	$(BIN)/pytiml train examples/fashion.toml examples/fashion-sample -o fashion.safetensors
	$(BIN)/pytiml eval fashion.safetensors examples/fashion-sample

test: .venv/installed .venv/with-test
	$(PYTEST)

test-slow: .venv/installed .venv/with-test
	$(PYTEST) -m slow

test-torch: .venv/installed .venv/with-test .venv/with-torch
	$(PYTEST) -m torch

test-timm: .venv/installed .venv/with-test $(APART)/with-timm
	OMP_WAIT_POLICY=passive $(APART)/bin/python -m pytest -m timm tests/zoo

test-zoo: .venv/installed .venv/with-test
	$(BIN)/python tools/checks/zoo.py $(or $(ZOO),$(error name a folder of ONNX files: make test-zoo ZOO=FOLDER))

test-hub: .venv/installed .venv/with-test .venv/with-torch .venv/with-transformers
	$(BIN)/python tools/checks/hub.py

test-int8: .venv/installed .venv/with-test .venv/with-hub
	$(BIN)/python tools/checks/int8_accuracy.py

test-defaults: .venv/installed .venv/with-test .venv/with-torch
	$(BIN)/python tools/checks/defaults.py

test-mpi: .venv/installed .venv/with-test .venv/with-test-mpi
	$(BIN)/pytest -m mpi

test-sanitize: .venv/installed .venv/with-test
	$(BIN)/python tools/checks/sanitize.py

test-emulated: .venv/installed .venv/with-test
	$(BIN)/python tools/checks/emulate.py

test-c: .venv/installed .venv/with-test
	$(BIN)/python tools/checks/c_library/everywhere.py

test-packages: .venv/with-test .venv/with-packaging
	$(BIN)/python tools/checks/check_packages.py

fuzz: .venv/installed .venv/with-test
	$(BIN)/python tools/checks/fuzz.py --sanitize

same-bits: .venv/installed
	$(BIN)/python tools/checks/same_bits.py $(or $(COMMITS),tests/promises/bits.json)

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(shell find pyx -name '*.pyx' -o -name '*.px[id]')
	$(BIN)/lint-imports
	$(BIN)/mypy

manual: .venv/installed .venv/with-manual
	$(BIN)/mkdocs build --strict

examples: .venv/installed .venv/with-plot
	$(BIN)/python examples/threads.py
	$(BIN)/python examples/segment.py
	$(BIN)/python examples/denoise.py

same-speed: .venv/installed
	$(BIN)/python tools/benchmark/against.py $(COMMITS)

benchmark: .venv/installed .venv/with-benchmark
	$(BIN)/python tools/benchmark/benchmark.py $(TABLES)

benchmark-onnx: .venv/installed $(APART)/with-benchmark-onnx
	$(APART)/bin/python tools/benchmark/benchmark.py $(or $(TABLES),onnx_inference onnx_training)

benchmark-c: .venv/installed .venv/with-benchmark-c
	$(BIN)/python tools/benchmark/benchmark.py c_library

benchmark-tasks: .venv/installed $(APART)/with-benchmark-tasks
	$(APART)/bin/python tools/benchmark/benchmark.py $(or $(TABLES),anomalies masks boxes yolo signals)

clean:
	rm -rf .venv build

.venv/tools: pyproject.toml
	$(PYTHON) -m venv .venv
	$(call listed,['build-system']['requires']) > $@.txt
	$(call listed,['project']['dependencies']) >> $@.txt
	$(BIN)/pip install --quiet 'pip>=23.1' ninja --requirement $@.txt
	touch $@

# Without build isolation, so that only what changed is compiled again.
.venv/installed: .venv/tools .venv/kernels-$(WIDE_BUILDS) $(SOURCES)
	@echo "Building pytiml. The first time, this takes two or three minutes."
	$(BIN)/pip install --quiet --no-deps --no-build-isolation -Cbuild-dir=build/release \
		-Csetup-args=-Dwide_builds=$(WIDE_BUILDS) .
	touch $@

# It is made anew when the checkout moves to another processor.
.venv/kernels-$(WIDE_BUILDS): .venv/tools
	rm -f .venv/kernels-*
	touch $@

.venv/with-%: .venv/tools
	$(call listed,['project']['optional-dependencies']['$*']) > .venv/$*.txt
	$(PIP_INSTALL) --requirement .venv/$*.txt
	touch $@

$(APART)/with-%: .venv/tools
	$(PYTHON) -m venv $(APART)
	echo $(CURDIR)/.venv/lib/python*/site-packages > $$(echo $(APART)/lib/python*/site-packages)/checkout.pth
	$(call listed,['project']['optional-dependencies']['$*']) > $(APART)/$*.txt
	$(APART)/bin/pip install --quiet --no-compile --requirement $(APART)/$*.txt
	touch $@
