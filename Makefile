PYTHON ?= python3
BIN := .venv/bin

# A sourced ROS installation must not mix with the wheels in .venv.
unexport PYTHONPATH AMENT_PREFIX_PATH CMAKE_PREFIX_PATH RMW_IMPLEMENTATION LD_LIBRARY_PATH
# Modules are compiled as they are first used, and the tests start many processes.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint

setup: .venv/messages.done

demo: setup
	$(BIN)/python tools/demo.py --out out/demo

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: setup
	$(BIN)/ruff check . scripts/*
	$(BIN)/ruff format --check . scripts/*
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/packages.done: setup.cfg tools/requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -r tools/requirements.txt -e '.[ros,render,train]' --config-settings editable_mode=compat
	touch $@

.venv/messages.done: .venv/packages.done CMakeLists.txt tools/build_messages.sh $(wildcard msg/* srv/* launch/*.py config/* demo/*/* scripts/*)
	tools/build_messages.sh .venv
	touch $@
