PYTHON ?= $(shell command -v python3.11 || command -v python3)
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder --durations=10
SERVERS := kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 kustomize=5.8.1 seaweedfs=4.18 postgresql=18.6

.PHONY: install bytecode demo docs gpu-check test test-fast test-cluster bench lint servers interpreter

install: .venv/installed

# pip would compile the libraries on one core, and their tests too. Like pip, this passes over files that do not compile.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e '.[dev,onnx]'
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests?/' .venv/lib $(wildcard .venv/interpreter/lib) || true
	touch $@

# Starts a new .venv on conda-forge's Python, which is built with profile-guided optimisation. pyenv's, for one, is not.
interpreter:
ifneq ($(CONDA),)
	test -x $(BIN)/python || { \
	    $(CONDA) create --yes --quiet -p "$(CURDIR)/.venv/interpreter" --override-channels -c conda-forge python=3.11.17 && \
	    .venv/interpreter/bin/python -m venv .venv; }
endif

demo: install
	$(BIN)/nli-dist demo

# Writes the tables of docs/configuration.md from the settings' docstrings.
docs: install
	$(BIN)/python docs/generate.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Tests start hundreds of processes. Where Python may not write bytecode, each of them would compile the package again.
bytecode: install
	$(BIN)/python -m compileall -q nli_dist

test: lint servers bytecode
	$(PYTEST)

test-fast: bytecode
	$(PYTEST) -m 'not slow'

# Proves a GPU machine, with no network. It installs nothing, and uses .venv if there is one. PRETEND=1 needs no GPU.
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) python3)
gpu-check: export HF_HUB_OFFLINE = 1
gpu-check: export CUDA_VISIBLE_DEVICES := $(shell echo "$${CUDA_VISIBLE_DEVICES:-0}" | cut -d, -f1)
gpu-check:
ifdef PRETEND
	$(GPU_PYTHON) -m tests.pretend_gpu tests.gpu.check
	$(GPU_PYTHON) -m tests.pretend_gpu benchmarks.gpu --layers 1 --width 64 --steps 2 --rounds 1
else
	$(GPU_PYTHON) -m tests.gpu.check
	$(GPU_PYTHON) -m unittest tests.gpu.test_kernels.OnGpu
	$(GPU_PYTHON) -m benchmarks.gpu $(ARGS)
endif

# Builds the image, and follows docs/deployment.md on hosts that share nothing. It needs root. Some steps: ARGS='-k search'
test-cluster: install servers
	$(BIN)/pytest tests/hosts --exitfirst --verbose --timeout=0 --durations=15 $(ARGS)

# For other data or fewer rows: make bench ARGS='--encoder tiny --data SNLI=train.parquet --skip ZeRO'
bench: bytecode
	$(BIN)/python -m benchmarks.speed $(ARGS)

# The real servers that tests start, from conda-forge. Without them those tests skip, which CI does not allow.
servers:
ifeq ($(CONDA),)
	@test -x .tools/bin/weed || { \
	    echo "Tests of S3, Azure, PostgreSQL and Kubernetes need servers. Put micromamba, mamba or conda on the PATH to install them."; \
	    test "$(CI)" != true; }
else
	test -x .tools/bin/weed || $(CONDA) create --yes --quiet -p "$(CURDIR)/.tools" --override-channels -c conda-forge $(SERVERS)
	test -x .tools/azurite/bin/node || $(CONDA) create --yes --quiet -p "$(CURDIR)/.tools/azurite" --override-channels -c conda-forge nodejs=22
	test -x .tools/azurite/bin/azurite-blob || PATH="$(CURDIR)/.tools/azurite/bin:$$PATH" npm install --global \
	    --prefix "$(CURDIR)/.tools/azurite" --ignore-scripts --no-audit --no-fund --loglevel=error azurite@3.37.0
endif
