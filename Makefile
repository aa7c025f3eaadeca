PYTHON ?= python3
SEEDS ?= 1000
FIRST ?= 0
WORKERS ?= 1
BIN := .venv/bin
LONG_TESTS := tests/bench tests/faults tests/fuzz tests/sim/test_seeds.py tests/sim/test_promises.py \
	tests/gate tests/ops tests/e2e/fleet tests/e2e/clis tests/e2e/test_floods.py \
	tests/e2e/test_doctor.py tests/e2e/console/test_page.py tests/e2e/a2a/test_restores.py
PROTOS := $(wildcard proto/meshnode/wire/v1/*.proto)
PROTOC = $(BIN)/python -m grpc_tools.protoc -I proto --python_out=$(1) --pyi_out=$(1) $(PROTOS)

.PHONY: demo install test test-long lint proto clean sim mutants bench

demo: install
	$(BIN)/meshnode demo

install: .venv/installed

test: lint
	$(BIN)/pytest -n 2 $(addprefix --ignore=,$(LONG_TESTS))

# A gate starts some twenty processes at once, which would starve the tests beside it.
test-long: .venv/installed-dev
	$(BIN)/pytest -n 2 $(filter-out tests/gate,$(LONG_TESTS))
	$(BIN)/pytest -n 2 tests/gate

sim: .venv/installed
	$(BIN)/python -m tests.sim --seeds $(SEEDS) --first $(FIRST) --workers $(WORKERS)

mutants: .venv/installed
	$(BIN)/python -m tests.sim.mutants

bench: .venv/installed-bench
	$(BIN)/python -m tests.bench $(PARTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto
	rm -rf build/proto && mkdir -p build/proto
	$(call PROTOC,build/proto)
	@diff -r -x __init__.py -x __pycache__ build/proto/meshnode/wire/v1 meshnode/wire/v1 \
		|| { echo "The generated code is out of date. Run: make proto"; exit 1; }

proto: .venv/installed-dev
	$(call PROTOC,.)

clean:
	rm -rf .venv build

.venv/installed: pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "meshnode needs Python 3.11 or later. Try: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	touch $@

.venv/installed-bench: .venv/installed requirements-bench.txt
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --requirement requirements-bench.txt
	touch $@
