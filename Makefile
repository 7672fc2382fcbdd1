# Each target but `gpu` sets up what it needs in .venv, given only Python and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal
KERNELS := $(wildcard rbmkit/backends/kernels/*.[ch] rbmkit/backends/kernels/*/*.h)
NATIVE := setup.py $(wildcard rbmkit/backends/*.pyx rbmkit/backends/*.px[di]) \
	$(KERNELS)
C_SOURCES := $(KERNELS) $(wildcard benchmarks/*.c)

.PHONY: demo test test-slow test-all test-extras gpu docs pictures lint format benchmark-tools

demo: .venv/built
	$(BIN)/python -m benchmarks.demo

test: .venv/built .venv/has-test
	$(PYTEST) -m "not slow"

test-slow: .venv/built .venv/has-test
	$(PYTEST) -m slow

test-all: test test-slow

# After this, `make test` also runs the few tests that need PyTorch, Triton or gensim.
test-extras: .venv/has-test-extras

# This one installs nothing and needs no network. It uses the packages that $(PYTHON) already has.
gpu:
	$(PYTHON) setup.py --quiet build_ext --inplace
	$(PYTHON) -c "from rbmkit.backends.cuda import find_gpu; find_gpu()"
	$(PYTHON) -m pytest -W default tests/gpu
	$(PYTHON) -m benchmarks.gpu

docs: .venv/built .venv/has-docs
	$(BIN)/mkdocs build

pictures: .venv/built .venv/has-benchmark
	cd docs && for page in plots deep couplings lattices neurons sequences; do \
		sed -n '/^```[{.]*python/,/^```$$/{/^```/!p}' $$page.md | ../$(BIN)/python - || exit; done
	rm docs/designs.fasta

# cython-lint looks for pycodestyle on the PATH.
lint: .venv/built .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint rbmkit/backends/*.pyx rbmkit/backends/*.px[di]
	$(BIN)/clang-format --dry-run --Werror $(C_SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/has-lint
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_SOURCES)

benchmark-tools: .venv/built .venv/has-benchmark .venv/has-peers

.venv/created:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"
	touch $@

.venv/built: .venv/created pyproject.toml $(NATIVE)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/has-%: .venv/created pyproject.toml
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
