PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/.tools/bin
# Tests start many Python processes, each of which would otherwise compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
# Some tests run make themselves, which must not take itself for a part of this one.
PYTEST := env -u MAKELEVEL -u MAKEFLAGS $(BIN)/pytest -n 3 --dist loadfile
KUBERNETES := .tools-kubernetes
CWLTOOL := .tools-cwl/bin/cwltool
CONTAINERS := .tools-containers
BIOME := @biomejs/biome@2.6.11

.PHONY: demo test test-postgres test-installs test-all test-clusters test-kubernetes test-containers chaos bench lint lint-scripts requirements auditor

demo: $(VENV)/.runtime  ## Start simweb, run the example twice, find what moved its result, and print a link
	@scripts/need redis-server
	$(BIN)/simweb up --demo --data .demo $(FLAGS)

test: $(VENV)/.dev  ## The suite, with real Redis, Celery workers and Chromium
	@scripts/need redis-server chromium ngspice h5diff lmp cc nginx nft ip
	$(PYTEST) $(ARGS)

test-postgres: $(VENV)/.dev  ## The server's tests again, on a throw-away PostgreSQL
	@scripts/need redis-server postgresql
	$(BIN)/python -m tests.postgres $(PYTEST) $(or $(ARGS),tests/server tests/pages tests/comparison tests/operations tests/e2e/test_sockets.py tests/e2e/test_restarts.py)

test-installs: $(VENV)/.dev  ## The demo on conda-forge's Python, and at the lowest allowed versions
	@scripts/need redis-server conda
	$(BIN)/pytest -n 2 tests/installations $(or $(ARGS),-m 'installs and not slow')

test-all: $(VENV)/.dev $(CWLTOOL)  ## With the long runs too, every Python, an old SQLite and Redis, PgBouncer and containers
	@scripts/need icoFoam
	$(MAKE) test ARGS="-m 'not clusters and not installs and not kubernetes and not containers' --timeout 1800"
	$(MAKE) test-postgres ARGS=tests
	@scripts/need pgbouncer conda
	$(MAKE) test-installs ARGS="-m installs"
	$(MAKE) test-containers

test-clusters: $(VENV)/.dev  ## Real Slurm, OAR and OpenSSH; needs root on Debian
	@scripts/need redis-server
	$(BIN)/pytest tests/clusters $(or $(ARGS),-m clusters)

test-kubernetes: $(VENV)/.dev $(KUBERNETES)/.installed  ## A real control plane, with a stand-in kubelet; needs root
	@scripts/need redis-server cc ip
	$(BIN)/pytest tests/kubernetes tests/contract --timeout 900 -m kubernetes $(ARGS)

test-containers: $(VENV)/.dev $(CONTAINERS)/.installed $(KUBERNETES)/.installed  ## Real Apptainer, buildah and a registry; needs root on Debian
	@scripts/need redis-server buildah docker-registry mmdebstrap tini mpirun ip
	$(BIN)/pytest tests/containers --timeout 1200 -m containers $(ARGS)

chaos: $(VENV)/.dev  ## Seeded crashes and network cuts; needs root
	@scripts/need redis-server postgresql nft ip
	$(BIN)/python -m tests.chaos.run $(or $(ARGS),--seeds 20)

bench: $(VENV)/.dev  ## The figures of docs/performance.md
	@scripts/need redis-server postgresql ip h5diff
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/.dev lint-scripts  ## Python, shell and JavaScript
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-scripts:  ## Shell and JavaScript alone. Only this target needs Node
	@scripts/need shellcheck npx
	scripts/lint-shell
	npx --yes $(BIOME) lint --error-on-warnings

auditor:  ## Build the library that records what units run, for each architecture
	scripts/build-auditor

requirements: $(BIN)/uv  ## Pin the dependencies of pyproject.toml again
	$(BIN)/uv pip compile --quiet --universal --no-header --no-annotate --python-version 3.11 pyproject.toml -o requirements.txt
	$(BIN)/uv pip compile --quiet --universal --no-header --no-annotate --python-version 3.11 pyproject.toml --extra dev -c requirements.txt -o requirements-dev.txt

$(KUBERNETES)/.installed:
	@scripts/need conda
	rm -rf $(KUBERNETES)
	"$$(command -v micromamba || command -v mamba || command -v conda)" create --yes --quiet \
		--prefix $(CURDIR)/$(KUBERNETES) --override-channels --channel conda-forge kubernetes-server=1.34 etcd bubblewrap
	@touch $@

# In an environment of its own, as only slow tests use it and it has pins of its own.
$(CWLTOOL): | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(VENV) .tools-cwl
	$(BIN)/uv pip install --quiet --compile-bytecode --python .tools-cwl 'cwltool>=3.1'

$(CONTAINERS)/.installed:
	@scripts/need conda
	rm -rf $(CONTAINERS)
	"$$(command -v micromamba || command -v mamba || command -v conda)" create --yes --quiet \
		--prefix $(CURDIR)/$(CONTAINERS) --override-channels --channel conda-forge apptainer
	@touch $@

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint requirements.txt uv

$(VENV)/.runtime: requirements.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV) --requirements requirements.txt --editable .
	@touch $@

$(VENV)/.dev: requirements-dev.txt $(VENV)/.runtime
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV) --requirements requirements-dev.txt
	@touch $@
