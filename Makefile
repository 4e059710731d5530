# Each target sets up what it needs in .venv. Pass options as: make demo ARGS="--dataset zigzag"
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
PINS ?= .ci/pins.txt
KERAS_TESTS := tests/layers tests/callbacks tests/prediction tests/test_losses.py \
	tests/test_metrics.py tests/test_life_cycle.py tests/estimator/test_methods.py

.PHONY: demo test test-backends test-extra test-fast test-oldest lint docs figures
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-demo
	$(BIN)/python examples/demo_app.py $(ARGS)

test: $(VENV)/has-dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not extra" $(ARGS)

test-extra: $(VENV)/has-dev $(VENV)/has-backends
	$(BIN)/pytest -n 2 -m extra

test-backends: $(VENV)/has-dev $(VENV)/has-backends
	KERAS_BACKEND=jax $(BIN)/pytest -n 2 -m "not slow" $(KERAS_TESTS)
	KERAS_BACKEND=torch $(BIN)/pytest -n 2 $(KERAS_TESTS)

test-fast: $(VENV)/has-dev
	$(BIN)/pytest -n 2 -m "not slow" tests/support tests/heads tests/test_limits.py \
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
	$(BIN)/sphinx-build -W -q -b doctest docs docs/_build/doctest docs/*.rst
	$(BIN)/sphinx-build -W -q -b html docs docs/_build/html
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
