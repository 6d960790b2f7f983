VERSION := $(file < .python-version)
BIN := .venv/bin

# pyenv and uv keep interpreters that are not on the PATH.
CANDIDATES = python$(VERSION) python3 $(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/$(VERSION)*/bin/python) \
	$(shell uv python find --system $(VERSION) 2>/dev/null)
PYTHON ?= $(shell for python in $(CANDIDATES); do \
	"$$python" -V 2>/dev/null | grep -qF 'Python $(VERSION).' && echo "$$python" && break; done)
NO_PYTHON = Python $(VERSION) was not found, and ROS 2's wheels have no build for a later one. \
	Get it with `uv python install $(VERSION)` or `pyenv install $(VERSION)`, or give its path as PYTHON=

# A sourced ROS installation must not mix with the wheels in .venv.
unexport PYTHONPATH AMENT_PREFIX_PATH CMAKE_PREFIX_PATH RMW_IMPLEMENTATION LD_LIBRARY_PATH ROS_DISTRO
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

.venv/python.done: .python-version
	$(or $(PYTHON),$(error $(NO_PYTHON))) -m venv --clear .venv
	touch $@

.venv/packages.done: .venv/python.done setup.cfg tools/requirements.txt
	$(BIN)/pip install --quiet --no-compile -r tools/requirements.txt -e '.[render,train]' --config-settings editable_mode=compat
	touch $@

.venv/messages.done: .venv/packages.done CMakeLists.txt tools/build_messages.sh $(wildcard msg/* srv/* launch/*.py config/* demo/*/* scripts/*)
	tools/build_messages.sh .venv
	touch $@
