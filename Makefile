PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses=$(or $(WORKERS),4) --dist=worksteal

# Each worker of the node lab lives in a sandbox of its own.
NODE_PYTEST := $(BIN)/python -m tests.lab.sandbox -c pass && \
	$(BIN)/pytest --dist=worksteal --tx '3*popen//python=$(BIN)/python -m tests.lab.sandbox' tests/node

.PHONY: demo test-unit test test-node test-full bench lint manifest docs release constraints bytecode

demo: .venv/ready
	@$(BIN)/python -m tools.demo

# Those that need neither a cluster nor a cloud's SDK, less the long simulation of disks.
test-unit: bytecode
	$(PYTEST) -m "not slow" -k "not every_foreign_disk_counts_in_time" --ignore=tests/unit/drivers/test_cloud_api.py tests/unit

# Unit tests, and tests against a real control plane.
test: bytecode
	$(BIN)/python -m tests.lab.binaries
	$(PYTEST) -m "not slow" tests/unit tests/cluster

# Tests beside a real kubelet, in namespaces of their own.
test-node: bytecode
	$(BIN)/python -m tests.lab.binaries
	$(NODE_PYTEST) -m "not slow"

# All of the above, with the slow cases.
test-full: bytecode
	$(BIN)/python -m tests.lab.binaries
	$(BIN)/python -m tests.lab.image
	$(BIN)/python -m tests.lab.released
	$(PYTEST) tests/unit tests/cluster
	$(NODE_PYTEST)

bench: bytecode
	$(BIN)/python -m tools.bench $(ONLY)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Gives the chart the version in pyproject.toml, and renders daemonset/plain from the chart.
manifest: .venv/ready
	$(BIN)/python -m tools.manifest

# Replaces dist/. With IMAGE_REPOSITORY=REGISTRY/volume-limits, the chart and the manifest there name that image.
release: manifest
	$(BIN)/python -m tools.dist --image-repository='$(IMAGE_REPOSITORY)'

# Writes the generated pages of docs/reference.
docs: .venv/ready
	$(BIN)/python -m tools.reference

constraints:
	rm -rf .venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv --editable '.[aws,gce,dev]'
	sed -i '1!d' constraints.txt
	$(BIN)/pip freeze --exclude-editable >> constraints.txt

# As an installation has. The tests start hundreds of processes, which may have no right to cache what they compile.
bytecode: .venv/ready
	$(BIN)/python -m compileall -q nodeagent drivers tests/lab

# uv takes a quarter of pip's time.
.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraint constraints.txt --editable '.[aws,gce,dev]'
	touch $@
