# Each target sets up what it needs in .venv. Pass options as: make demo ARGS="--dataset zigzag"
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
PINS ?= .ci/pins.txt
# Each worker takes a run of neighbouring tests, which share what they compile.
PYTEST := $(BIN)/pytest -n 2 --dist worksteal
KERAS_TESTS := tests/layers tests/callbacks tests/prediction tests/test_losses.py \
	tests/test_metrics.py tests/test_life_cycle.py tests/estimator/test_methods.py

.PHONY: demo test test-extra test-backends test-jax test-torch test-fast test-oldest \
	lint docs figures
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-demo
	$(BIN)/python examples/demo_app.py $(ARGS)

test: $(VENV)/has-dev
	$(PYTEST) -m "not extra" $(ARGS)

test-extra: $(VENV)/has-dev $(VENV)/has-backends
	$(PYTEST) -m extra

test-backends: test-jax test-torch

# One process, so that it alone writes the cache, and compiles each operation once.
test-jax: $(VENV)/has-dev $(VENV)/has-backends
	KERAS_BACKEND=jax JAX_COMPILATION_CACHE_DIR=$(VENV)/jax-cache \
		JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0 \
		$(BIN)/pytest -m "not slow and not extra" $(KERAS_TESTS)

test-torch: $(VENV)/has-dev $(VENV)/has-backends
	KERAS_BACKEND=torch $(BIN)/pytest $(KERAS_TESTS)

test-fast: $(VENV)/has-dev
	$(PYTEST) -m "not slow and not extra" tests/support tests/heads tests/test_limits.py \
		tests/distribution tests/estimator/test_table.py \
		tests/estimator/test_columns.py tests/estimator/test_folds.py \
		tests/estimator/test_storage.py $(KERAS_TESTS)

test-oldest:
	$(MAKE) test-fast VENV=.venv-oldest PINS=.ci/oldest.txt

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-docs
	$(BIN)/sphinx-build -W -q -d docs/_build/doctrees -b doctest docs docs/_build/doctest docs/*.rst
	$(BIN)/sphinx-build -W -q -d docs/_build/doctrees -b html docs docs/_build/html
	@echo "Open docs/_build/html/index.html"

figures: $(VENV)/has-demo
	for name in demo_app circles zigzag_ellipse mouse car robot_arm forecast; do \
		$(BIN)/python examples/$$name.py --out docs/images || exit 1; \
	done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint $(PINS) --editable ".[$*]"
	touch $@
