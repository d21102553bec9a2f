# Each target makes its own environment, so a fresh clone needs only Python and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MINIMUM ?= build/minimum
PYTEST := -m pytest -n 2 --dist worksteal
# Every script, and the further runs whose figures the manual gives.
BENCHMARKS := $(filter-out soundness.py,$(notdir $(wildcard benchmarks/[a-z]*.py))) \
  "evaluation.py --published --points 600000 --repeats 3" "firmware.py --forms" \
  "frontier.py depths" "sizes.py limits" \
  "soundness.py --count 1000" "soundness.py formulas --written --count 200"

.PHONY: demo test test-long test-minimum lint bench fuzz clean

demo: $(VENV)/.installed
	mkdir -p build
	$(BIN)/netwright compile "exp(-x^2/2)*sin(3*y)" --on x=-2:2 --on y=0:pi --tol 1e-6 -o build/demo.onnx
	$(BIN)/python examples/demo.py build/demo.onnx

test: $(VENV)/.installed-test
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) -m "not long"

test-long: $(VENV)/.installed-test
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) -m long

# The quick tests on the oldest releases that pyproject.toml allows, with their own kernel cache.
test-minimum: $(MINIMUM)/.installed
	OMP_NUM_THREADS=1 NUMBA_CACHE_DIR=$(abspath $(MINIMUM))/kernels \
	  $(MINIMUM)/bin/python $(PYTEST) -m "not long"

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.installed-bench
	$(BIN)/python -m compileall -q src  # as a plain install would, so that start-up times are true
	status=0; for run in $(BENCHMARKS); do \
	  OMP_NUM_THREADS=1 $(BIN)/python benchmarks/$$run || status=1; \
	done; exit $$status

# In five rounds on one corpus, since atheris 3.0 never frees the result of a comparison that it traces.
fuzz: $(VENV)/.installed-fuzz
	for round in 1 2 3 4 5; do for reader in formula onnx model checker; do \
	  $(BIN)/python fuzz/run.py $$reader build/fuzz/$$reader -max_total_time=120 || exit; \
	done; done
	! ls build/fuzz/*/*.txt 2>/dev/null  # the findings

clean:
	rm -rf $(VENV) build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

$(MINIMUM)/.installed: pyproject.toml .ci/minimum_versions.py
	$(PYTHON) -m venv $(MINIMUM)
	$(MINIMUM)/bin/python .ci/minimum_versions.py > $(MINIMUM)/requirements.txt
	$(MINIMUM)/bin/python -m pip install --quiet -r $(MINIMUM)/requirements.txt --editable ".[test]"
	touch $@
