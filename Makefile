PYTHON ?= python3
SEEDS ?= 1000
FIRST ?= 0
WORKERS ?= 1
BIN := .venv/bin
# One more than two cores, because a test spends part of its time waiting for timers and disks.
JOBS ?= 3
# Each worker keeps to neighbouring tests, so that a shared fixture is seldom set up twice.
PYTEST = $(BIN)/pytest -n $(JOBS) --dist worksteal $(PYTEST_FLAGS)

# `make test` runs every test that is not listed here, and `make test-long` those that are. They
# need root, a download or another program, or they start many processes.
LONG_TESTS := \
	tests/bench tests/faults tests/fuzz tests/gate tests/ops tests/release tests/relevance tests/sim \
	tests/cli/test_completion.py tests/search/test_vectors.py tests/search/test_word_search.py \
	tests/e2e/a2a tests/e2e/clis tests/e2e/console \
	tests/e2e/http/test_schema.py tests/e2e/sdk/test_typescript.py \
	$(addprefix tests/e2e/bad_input/test_, floods.py huge_input.py) \
	$(addprefix tests/e2e/fleet/test_, bad_links.py gossip.py networks.py scale.py) \
	$(addprefix tests/e2e/memory/test_, interests.py recall.py) \
	$(addprefix tests/e2e/node/test_, doctor.py lab.py) \
	$(addprefix tests/e2e/runners/test_, dropped_wakes.py examples.py hook_waiter.py run.py \
		supervise.py watch.py) \
	$(addprefix tests/e2e/storage/test_, interrupted_backup.py old_sqlite.py wrong_clock.py)
PROTOS := $(wildcard proto/meshnode/wire/v1/*.proto)
PROTOC = $(BIN)/python -m grpc_tools.protoc -I proto --python_out=$(1) --pyi_out=$(1) $(PROTOS)

# With this set, every process would compile the package and its dependencies again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test test-long test-old-sqlite lint proto client clean sim mutants bench

demo: install
	$(BIN)/meshnode demo

install: .venv/installed

test: lint
	$(PYTEST) $(addprefix --ignore=,$(LONG_TESTS))

# A gate starts some twenty processes at once, so its tests run apart from the rest.
test-long: .venv/installed-dev
	$(PYTEST) $(filter-out tests/gate,$(LONG_TESTS))
	$(PYTEST) --maxprocesses=3 tests/gate

# The tests of storage and search again, with the oldest SQLite that is supported. `.ci/run` installs it.
test-old-sqlite: .venv/installed-dev
	$(BIN)/python -m tests.old_sqlite -n $(JOBS)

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
	$(BIN)/python tools/generate_client.py --check
	$(BIN)/buf lint proto
	rm -rf build/proto && mkdir -p build/proto
	$(call PROTOC,build/proto)
	@diff -r -x __init__.py -x __pycache__ build/proto/meshnode/wire/v1 meshnode/wire/v1 \
		|| { echo "The generated code is out of date. Run: make proto"; exit 1; }

proto: .venv/installed-dev
	$(call PROTOC,.)

client: .venv/installed-dev
	$(BIN)/python tools/generate_client.py

clean:
	rm -rf .venv build

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "meshnode needs Python 3.11 or later. Try: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable .
	touch $@

# Most modules of these packages are never imported, so Python compiles the others on first use.
.venv/installed-dev: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --requirement requirements-dev.txt --editable .
	touch .venv/installed $@

.venv/installed-bench: .venv/installed requirements-bench.txt
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --requirement requirements-bench.txt
	touch $@
