PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

# LOGS reaches the shell as a variable, so spaces and quotes in a path stay text.
export LOGS
# The bench and the tests start Python hundreds of times, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench calibrate test lint notebooks

bench: .venv/core
	$(BIN)/dshlab bench $(if $(LOGS),--logs "$$LOGS") $(ARGS)

calibrate: .venv/core
	$(BIN)/dshlab calibrate $(if $(LOGS),"$$LOGS") $(ARGS)

# More workers than a small machine has cores, because many tests mostly wait.
test: .venv/dev
	$(BIN)/python -m pytest --numprocesses 4 --dist loadgroup $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

notebooks: .venv/notebooks
	$(BIN)/jupyter lab notebooks $(ARGS)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/dev .venv/notebooks: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[$(@F)]"
	touch $@ .venv/core
