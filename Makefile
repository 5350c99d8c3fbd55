# Each target sets up what it needs in .venv, so only Python 3.11+ and make have to be there.
# ARGS goes to the target's tool: make test ARGS="-k window".
PYTHON ?= python3
VENV ?= .venv
BIN = $(abspath $(VENV))/bin
PROFILE ?= full

# uv installs no bytecode. If Python may not keep it either, every new process takes seconds to import.
unexport PYTHONDONTWRITEBYTECODE

# OpenBLAS picks its own kernel unless these variables hold it back.
TIMING = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE STREAMRIDGE_BENCH_PROFILE=$(KNOWN_PROFILE)
KNOWN_PROFILE = $(or $(filter full quick tiny,$(PROFILE)),$(error PROFILE is '$(PROFILE)'; expected full, quick or tiny))
COMPARE = PYTHONPATH=asv_benchmarks $(BIN)/python -m compare $(ARGS)

NEEDS_demo = --editable .
NEEDS_test = --editable . --requirement pyproject.toml --all-extras --group test
NEEDS_test-core = --editable . --group core-test
NEEDS_ci = $(NEEDS_test) --group ci
NEEDS_lint = $(NEEDS_test) --group lint
NEEDS_compare = --editable ".[cli,kafka,plot,river,sklearn,spark]" --group compare
NEEDS_bench = --group bench

.PHONY: demo test test-core ci-packages lint compare compare-avx2 bench bench-against

demo: $(VENV)/.has-demo
	$(BIN)/python -m streamridge.demo

test: $(VENV)/.has-test
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

# For trying another Python, which compiles every kernel anew and may lack builds of the other libraries.
# These are the tests of fits, of threads, and of the kernels that read Python's own structs.
CORE_TESTS = $(addprefix tests/core/test_,arguments.py fit.py merge_laws.py separate_models.py embedding.py compiling.py) \
	tests/inputs/test_abi.py tests/inputs/test_arrays.py tests/streams/test_live_loop.py \
	-k "not nothing_is_writable"

test-core: $(VENV)/.has-test-core
	$(BIN)/python -m pytest $(CORE_TESTS) $(ARGS)

# Large libraries, whose tests skip without them. PyTorch comes by pip, which can be pointed at its CPU build.
ci-packages: $(VENV)/.has-ci
	$(BIN)/python -m pip install --quiet torch==2.13.0

lint: $(VENV)/.has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

compare: $(VENV)/.has-compare
	@$(TIMING) $(COMPARE)

# Forced to Haswell's kernel on a processor with a larger cache, OpenBLAS crashes unless it is told a cache size.
AVX2 = NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma OPENBLAS_CORETYPE=Haswell OPENBLAS_L2_SIZE=512

compare-avx2: $(VENV)/.has-compare
	@$(TIMING) $(AVX2) $(COMPARE) --against NumPy

# Measures the last commit, not the working tree.
bench: $(VENV)/.has-bench
	cd asv_benchmarks && $(BIN)/asv machine --yes
	cd asv_benchmarks && $(TIMING) $(BIN)/asv run --show-stderr $(ARGS) 'HEAD^!'
	cd asv_benchmarks && $(BIN)/asv publish
	@echo "To see the report: cd asv_benchmarks && $(BIN)/asv preview"

# Fails if the last commit is slower than BASE, by more than a shared host's noise.
bench-against: $(VENV)/.has-bench
	$(if $(BASE),,$(error give the commit to compare with, as in: make bench-against BASE=HEAD~1))
	cd asv_benchmarks && $(BIN)/asv machine --yes
	cd asv_benchmarks && $(TIMING) $(BIN)/asv continuous --factor 1.5 --show-stderr $(ARGS) '$(BASE)' HEAD

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.has-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python $(NEEDS_$*)
	@touch $@
