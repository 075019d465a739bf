# `make demo` flies, and `make test` checks everything. Each installs what it needs in $(VENV), without root.
VENV ?= .venv
BIN := $(VENV)/bin
# uv uses an installed interpreter of this version, and downloads one if there is none.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON := $(PYTHON_VERSION)
# A pyenv shim obeys this variable before .python-version, and then hides that interpreter.
unexport PYENV_VERSION
# The target `venv` if the environment is missing or has another Python version, else empty.
CREATE_VENV := $(shell "$(BIN)/python" --version 2>/dev/null | grep -qF 'Python $(PYTHON_VERSION).' || echo venv)

# A uv on PATH is used unless it is older than 0.9, which cannot download Python 3.14.
UV_VERSION := 0.14.1
UV_DIRECTORY := $(abspath $(VENV))-uv
UV := $(or $(shell uv --version 2>/dev/null | grep -qv '^uv 0\.[0-8]\.' && command -v uv),$(UV_DIRECTORY)/bin/uv)
PIP_INSTALL := "$(UV)" pip install --quiet --python "$(BIN)/python" \
	--constraints constraints.txt --build-constraints constraints.txt

.PHONY: demo test test-all lint install lock uv venv

demo: $(VENV)/.fly
	$(BIN)/hil run rescue

# The hardware tests follow the wall clock, so they get the computer to themselves.
test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal --ignore tests/realtime
	$(BIN)/pytest tests/realtime

test-all:
	HIL_LONG_TESTS=1 $(MAKE) test

lint: $(VENV)/.develop
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A copy that needs no checkout, for an image or a service. Other users cannot read an interpreter in the installing
# user's home directory, so a downloaded one goes beside $(VENV).
install: export UV_PYTHON_INSTALL_DIR := $(abspath $(VENV))-python
install: $(CREATE_VENV) | uv
	rm -f $(VENV)/.fly
	$(PIP_INSTALL) --compile-bytecode --reinstall-package swarm-hil .

# Keeps the versions that still satisfy pyproject.toml. `make lock LOCK_OPTIONS=--upgrade` takes the latest.
lock: uv
	"$(UV)" pip compile --quiet --universal --all-extras --python $(PYTHON) --no-annotate \
		--custom-compile-command 'make lock' --output-file constraints.txt $(LOCK_OPTIONS) pyproject.toml

$(VENV)/.fly: pyproject.toml constraints.txt $(CREATE_VENV) | uv
	$(PIP_INSTALL) --editable .
	touch $@

# On Linux the default torch is a CUDA build of several gigabytes. The second install keeps a CPU build.
$(VENV)/.develop: $(VENV)/.fly
	@command -v nvidia-smi >/dev/null \
		|| UV_HTTP_RETRIES=0 $(PIP_INSTALL) --torch-backend cpu torch 2>/dev/null \
		|| echo "The CPU build of torch could not be downloaded. Installing the default build."
	$(PIP_INSTALL) --editable '.[train,cluster,dev]'
	touch $@

venv: uv
	"$(UV)" venv --quiet --clear --seed --python $(PYTHON) "$(VENV)"

# Ubuntu's python3 has neither pip nor venv by default, so uv's own installer is the last resort.
# In the checkout, a pyenv without Python 3.14 would refuse to run python3.
uv:
	@test -x "$(UV)" || { \
		echo "Installing uv $(UV_VERSION) in $(UV_DIRECTORY)"; cd /; \
		installer=https://astral.sh/uv/$(UV_VERSION)/install.sh; \
		{ python3 -m venv "$(UV_DIRECTORY)" >/dev/null && "$(UV_DIRECTORY)/bin/pip" install --quiet uv==$(UV_VERSION); } \
		|| { curl -fsSL $$installer || wget -qO- $$installer; } | UV_UNMANAGED_INSTALL="$(UV_DIRECTORY)/bin" sh; \
		test -x "$(UV)" || { echo "uv could not be installed. Put it on PATH: https://docs.astral.sh/uv/" >&2; exit 1; }; \
	}
