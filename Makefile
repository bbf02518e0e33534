# PYTHON only installs uv, and may be any version. uv finds or downloads the version in .python-version.
PYTHON ?= python3
BIN := .venv/bin
PYTHON_VERSION := $(shell cat .python-version)
LOCAL_UV := .uv/bin/uv
UV ?= $(shell uv --version >/dev/null 2>&1 && echo uv || echo $(LOCAL_UV))
UV_PREREQUISITE := $(filter $(LOCAL_UV),$(UV))

# Trust the system's certificates, as pip does.
export UV_SYSTEM_CERTS ?= true

.PHONY: install demo test test-quick lint constraints

install: .venv/.installed

# It runs outside this directory, where pyenv would obey .python-version and fail if that version is not installed.
$(LOCAL_UV):
	cd / && $(PYTHON) "$(CURDIR)/scripts/install_uv.py" "$(CURDIR)/.uv"

# Without bytecode, the first start of every command and worker would compile torch, Ray and MLflow.
.venv/.installed: pyproject.toml constraints.txt .python-version | $(UV_PREREQUISITE)
	$(BIN)/python --version 2>/dev/null | grep -qF "Python $(PYTHON_VERSION)." || \
		$(UV) venv --quiet --clear --python $(PYTHON_VERSION) .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/sweepyard run pni

test: install
	$(BIN)/python -m pytest

test-quick: install
	$(BIN)/python -m pytest -m 'not slow'

# mypy cannot follow the package-dir table of pyproject.toml, so it gets a directory of links named sweepyard.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .mypy-root/sweepyard
	for package in analysis cli search spaces trainables; do ln -sfn ../../$$package .mypy-root/sweepyard/$$package; done
	MYPYPATH=.mypy-root $(BIN)/mypy -p sweepyard
	PYTHONPATH=.mypy-root $(BIN)/lint-imports --no-cache

constraints: | $(UV_PREREQUISITE)
	$(UV) pip compile --quiet --upgrade --no-annotate --custom-compile-command 'make constraints' \
		--python-version $(PYTHON_VERSION) --python-platform x86_64-manylinux_2_28 \
		--extra dev --extra cluster pyproject.toml --output-file constraints.txt
