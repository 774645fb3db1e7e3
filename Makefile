PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

export FLWR_TELEMETRY_ENABLED := 0
export FLWR_DISABLE_UPDATE_CHECK := 1

.PHONY: install demo test test-system test-deploy chaos fuzz lint bench results proto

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

# Also needs git and the package index, and on the PATH: prometheus, promtool, etcd,
# kube-apiserver, kube-controller-manager, kubectl, systemd-analyze and chromium.
# Tests skip if HEDGEROW_DATA_DIR lacks their data. With its data, spam-lora downloads a model.
test-system: install
	$(BIN)/pytest --quiet -m system -rs --numprocesses=auto --maxprocesses=4 --dist=loadfile

# Needs a Docker engine. COMPOSE, BUILDX, PYTHON_IMAGE and PROMETHEUS_IMAGE replace the usual ones.
test-deploy: install
	$(BIN)/pytest --quiet -m deploy -rs --durations=8

chaos: install
	$(BIN)/python benchmarks/chaos.py

fuzz: install
	$(BIN)/uv pip install --quiet --python .venv atheris
	$(BIN)/python tests/fuzz.py -max_total_time=600 -max_len=4096

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Rewrites the tables in docs/speed.md.
bench: install
	$(BIN)/uv pip install --quiet --python .venv --editable '.[bench]'
	$(BIN)/python benchmarks/speed.py

# Rewrites the tables of measured figures in docs/. The last two only print theirs, for
# docs/data.md and docs/metrics.md. Needs the data sets, also those of docs/examples.md.
results: bench
	$(BIN)/python benchmarks/demo.py
	$(BIN)/python benchmarks/hedge.py
	$(BIN)/python benchmarks/siren.py
	$(BIN)/python benchmarks/defenses.py
	$(BIN)/python benchmarks/attacks.py
	$(BIN)/python benchmarks/feddiscrete.py
	$(BIN)/python benchmarks/de_pois.py
	$(BIN)/python benchmarks/patches.py
	$(BIN)/python benchmarks/unlearning.py
	$(BIN)/python benchmarks/vertical.py
	$(BIN)/python benchmarks/compression.py
	$(BIN)/python benchmarks/client_memory.py
	$(BIN)/python benchmarks/chaos.py --publish
	$(BIN)/python benchmarks/hostile.py --publish
	$(BIN)/python benchmarks/soak.py
	$(BIN)/python benchmarks/examples.py
	$(BIN)/python benchmarks/hedge_field.py
	$(BIN)/python benchmarks/hedge_ablation.py
	$(BIN)/python benchmarks/personal.py
	$(BIN)/python benchmarks/predict.py
	$(BIN)/python benchmarks/rare_events.py

# Code from the oldest supported generator loads on every later protobuf runtime.
proto: install
	$(BIN)/uv tool run --from grpcio-tools==1.70.0 python -m grpc_tools.protoc \
		-I. --python_out=. --pyi_out=. common/link/link.proto
