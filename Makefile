PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

export FLWR_TELEMETRY_ENABLED := 0
export FLWR_DISABLE_UPDATE_CHECK := 1

.PHONY: install demo test test-system lint results proto

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/hedgerow up

test: install
	$(BIN)/pytest --quiet --numprocesses=auto --maxprocesses=4 --dist=worksteal

# Also needs git, the package index, and prometheus and promtool on the PATH.
test-system: install
	$(BIN)/pytest --quiet -m system -rs

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Rewrites the tables in docs/results.md.
results: install
	$(BIN)/uv pip install --quiet --python .venv --editable '.[bench]'
	$(BIN)/python benchmarks/demo.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/siren.py

# Code from the oldest supported generator loads on every later protobuf runtime.
proto: install
	$(BIN)/uv tool run --from grpcio-tools==1.70.0 python -m grpc_tools.protoc \
		-I. --python_out=. --pyi_out=. common/link/link.proto
