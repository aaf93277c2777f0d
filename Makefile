PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PROGRAMS := .cache/programs

.PHONY: run test test-slow lint bytecode bench docs deb test-system programs clean

run: $(VENV)/.run bytecode
	@exec $(BIN)/ollama-exporter $(ARGS)

# tests/conftest.py says which tests are slow.
test: lint
	$(BIN)/pytest -m 'not slow' $(ARGS)

test-slow: $(VENV)/.dev
	$(BIN)/pytest -m slow $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.dev bytecode $(PROGRAMS)/ollama-0.24.0
	$(BIN)/python -m tests.bench $(ARGS)

docs: $(VENV)/.dev
	$(BIN)/python -m dashboards.generator
	$(BIN)/python -m ollama_exporter.metrics.reference > docs/metrics.md

deb:
	@packaging/build-deb

# The package in a QEMU guest, with real OOM kills and swap. SUITE=trixie tests Debian 13.
test-system: $(VENV)/.dev $(PROGRAMS)/ollama-0.24.0 $(PROGRAMS)/docker-compose
	$(BIN)/pytest --timeout=900 tests/system $(ARGS)

# The real Ollama and llama-server that the tests run against.
programs: $(PROGRAMS)/ollama-0.24.0 $(PROGRAMS)/ollama-0.12.10 $(PROGRAMS)/llama.cpp

$(PROGRAMS)/ollama-%:
	micromamba create -qy -p $(abspath $@) -c conda-forge 'ollama=$*=cpu*'

$(PROGRAMS)/llama.cpp:
	micromamba create -qy -p $(abspath $@) -c conda-forge 'llama.cpp=*=cpu*'

$(PROGRAMS)/docker-compose:
	micromamba create -qy -p $(abspath $@) -c conda-forge 'docker-compose=2.29'

# An editable install is not compiled, and compiling at each start would double the time it takes.
bytecode: | $(BIN)/pip
	@$(BIN)/python -m compileall -q exporter

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.run

clean:
	rm -rf $(VENV) .cache build dist *.deb
