# `make help` lists the targets. Using goc10d from Go needs none of them: `go build` is enough.

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := help
.NOTPARALLEL:

# Tools that Debian lacks are installed here. The go folder exists only if `setup` needed it.
export GOC10D_TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/goc10d
export PATH := $(GOC10D_TOOLS)/go/bin:$(PATH)

# GoMLX needs a newer Go than the main module does. The go command downloads it.
export GOMLX_TOOLCHAIN := go1.27.3

# For example: make test-cpp SANITIZE=address,undefined
SANITIZE ?=
comma := ,
BUILD := build/cmake$(if $(SANITIZE),-$(subst $(comma),-,$(SANITIZE)))
PREFIX := $(CURDIR)/build/prefix

.PHONY: help setup configure library test build-cpp test-cpp test-go test-prebuilt test-backends test-slow \
	test-schedulers test-install build-arm64 test-arm64 test-all soak test-elastic test-gpu-doubles gpu-tests \
	test-posix test-darwin test-gomlx test-metrics interop apidiff bench fuzz lint format clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-17s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

setup: ## Install what the build and `make test` need, where it is missing
	@scripts/install-packages.sh ca-certificates git g++ cmake ninja-build pkg-config \
		libgtest-dev libgmock-dev
	@scripts/install-go.sh
	go mod download

configure:
	cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DCMAKE_INSTALL_LIBDIR=lib \
		-DGOC10D_SANITIZE=$(SANITIZE)

library: configure ## Build libgoc10d and install it under build/prefix
	cmake --build $(BUILD) --target goc10d
	cmake --install $(BUILD) --prefix "$(PREFIX)"

# Many tests build a program, and on a cold cache each would compile the C++ at once. The longest
# package comes first, so that the others run beside it.
GO_TEST := go build ./cmd/... ./examples/... && go test -timeout 30m

test: ## Run the Go tests, with real processes on shm
	$(GO_TEST) ./tests/integration ./...

# These compare many results within one goroutine of each rank, and take minutes with the detector.
ONE_GOROUTINE := BitsOfTheReference|OracleBuckets|OracleOptim|DevicesConform

# The race detector remaps the shadow of each large slice, which takes twice as long as clearing it.
test-go: export GORACE := clear_shadow_mmap_threshold=67108864 $(GORACE)
test-go: ## Run the Go tests under the race detector
	$(GO_TEST) -race -skip '$(ONE_GOROUTINE)' ./tests/integration ./...

build-cpp: configure ## Build the C and C++ tests; SANITIZE=thread or address,undefined adds sanitizers
	cmake --build $(BUILD)

test-cpp: build-cpp ## Run them
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error --progress -j "$$(nproc)"

# -count=1, because Go's test cache does not see a change in the library.
test-prebuilt: library ## Run the conformance suite against the library that CMake built
	PKG_CONFIG_PATH="$(PREFIX)/lib/pkgconfig" \
		go test -count=1 -tags goc10d_prebuilt -run '^Test(Conformance|OracleCollectives)$$' ./tests/integration

test-install: library ## Install goc10d in each way outside the checkout, and run an all-reduce
	go mod download
	go -C c10d/elastic/etcd mod download
	go -C tests/metrics mod download
	GOTOOLCHAIN=$(GOMLX_TOOLCHAIN) go -C examples/gomlx mod download
	go test -count=1 -timeout 30m -tags install ./tests/install -cmake.build "$(abspath $(BUILD))"

build-arm64: ## Cross-build the C++ and every Go package for linux/arm64
	scripts/test-arm64.sh build

test-arm64: ## The same, and test the kernels and `threaded` under qemu
	scripts/test-arm64.sh

# What cannot hold on the POSIX implementation:
#   TestDoctorListsTheBackendsAndHowToEnableThem  nothing enables fabric, gloo or mpi there
#   TestKilledRanksLeaveNoFile  it asks for a memfd and abstract sockets; TestPOSIX* take its place
#   TestRanksKilledDuringInitLeaveNoFile  a socket's file stays if all ranks die while they connect
LINUX_ONLY := TestDoctorListsTheBackendsAndHowToEnableThem|TestKilledRanksLeaveNoFile|TestRanksKilledDuringInitLeaveNoFile
# These are long, and ask nothing of the system that the others do not.
ABOVE_PLATFORM := TestOracle.*|TestDevicesConform|.*BitsOfTheReference.*|.*ChainOfWaits

# The tag is in GOFLAGS so that it reaches the programs that the tests build.
test-posix: export GOFLAGS += -tags=goc10d_posix -buildvcs=false
test-posix: ## Test on Linux the POSIX implementation, which macOS uses
	@scripts/install-packages.sh iproute2
	go build -o /dev/null ./cmd/c10d
	go test -timeout 15m -skip '^($(LINUX_ONLY)|$(ABOVE_PLATFORM))$$' ./tests/integration \
		./cmd/c10d ./c10d/launch ./internal/launcher/... ./internal/platform
	GOC10D_TEST_NO_SKIPS=1 PATH="$$PATH:/usr/sbin" go -C tests/integration test -timeout 15m \
		-tags goc10d_posix,backends -exec 'unshare --map-root-user' -run '^TestSoak$$' \
		-soak.local -soak.trials 100 -soak.seed $(SEED)

test-darwin: ## Compile and link the README's programs for darwin/arm64, without running them
	scripts/test-darwin.sh

# `make test` has these, which are long and test what lies above the backends.
ABOVE_BACKENDS := BitsOfTheReference|OracleBuckets|DevicesConform/(mpi|auto)

# In a user namespace the tests can make network namespaces, which are their hosts. They cannot
# become another user there, so `make test` has the test that does.
test-backends: ## Test fabric, gloo, mpi and auto across hosts; ARGS go to go test
	@scripts/install-packages.sh libgloo-dev iproute2 nftables hostname
	@scripts/install-mpi.sh
	@scripts/install-libfabric.sh
	tests/mpi/run.sh
	tests/fabric/run.sh
	GOC10D_TEST_NO_SKIPS=1 $(MAKE) test-cpp
	GOC10D_TEST_NO_SKIPS=1 PATH="$$PATH:/usr/sbin" go test -count=1 -timeout 30m -tags backends,gloo \
		-exec 'unshare --map-root-user' -skip '$(ABOVE_BACKENDS)|OfAnotherUser' ./tests/integration ./internal/membership/rendezvous $(ARGS)

# The tests have no network, so the modules of the programs that they build must be here already.
test-schedulers: ## Test on a real SLURM, and check the docs' manifests on a Kubernetes API server
	@scripts/install-slurm.sh
	@scripts/install-mpi.sh
	@scripts/install-kubernetes.sh
	go mod download
	go test -count=1 -timeout 15m -tags schedulers ./tests/schedulers $(ARGS)

test-slow: ## Run the long tests, such as training on Fashion-MNIST
	@scripts/install-packages.sh dataset-fashion-mnist
	go test -tags slow -timeout 30m -run '^TestSlow' ./examples/train ./tests/integration

# -count=1, because Go's test cache does not see a change in the programs that the tests build.
test-gomlx: ## Test the GoMLX adapter and its example on the Go backend and on XLA, with the newer Go that they need
	@scripts/install-pytorch.sh
	GOTOOLCHAIN=$(GOMLX_TOOLCHAIN) go -C tests/gomlx test -count=1 -timeout 10m ./... $(ARGS)
	GOTOOLCHAIN=$(GOMLX_TOOLCHAIN) go -C examples/gomlx test -count=1 -timeout 10m ./...
	scripts/xla-shim.sh tests/gomlx/xla.sh $(ARGS)

test-metrics: ## Test the Prometheus collector, with promtool, and the example service that uses it
	@scripts/install-promtool.sh
	PATH="$(GOC10D_TOOLS)/promtool:$$PATH" go -C tests/metrics test -race ./... $(ARGS)
	go -C examples/farm test -count=1 ./... $(ARGS)

test-all: ## Run the C++ tests under the sanitizers, and the Go tests under cgocheck2
	$(MAKE) test-cpp SANITIZE=address,undefined
	$(MAKE) test-cpp SANITIZE=thread
	GOEXPERIMENT=cgocheck2 go test ./tensor ./c10d ./c10d/c10dtest ./c10d/ddp ./c10d/fsdp ./c10d/checkpoint

TRIALS ?= 1000
SEED ?= 1
soak: ## Run TRIALS jobs with a random fault each, the first drawn from SEED
	@scripts/install-packages.sh libgloo-dev iproute2 nftables
	@scripts/install-libfabric.sh
	GOC10D_TEST_NO_SKIPS=1 PATH="$$PATH:/usr/sbin" go -C tests/integration test -timeout 0 \
		-tags backends,gloo -exec 'unshare --map-root-user' -run '^TestSoak$$' \
		-soak.trials $(TRIALS) -soak.seed $(SEED)

JOBS ?= 300
test-elastic: ## Test elastic jobs in a simulation, on etcd, and in JOBS jobs with random faults from SEED
	@scripts/install-packages.sh libgloo-dev iproute2 nftables
	@scripts/install-libfabric.sh
	@scripts/install-kubernetes.sh
	go test ./internal/membership/generation -seeds 10000
	GOFLAGS=-tags=gloo PATH="$$PATH:/usr/sbin" go -C tests/elastic test -timeout 0 \
		-exec 'unshare --map-root-user' -soak.jobs $(JOBS) -soak.seed $(SEED)

interop: ## Test against real PyTorch, installed from conda-forge and Debian
	tests/interop/run.sh

test-gpu-doubles: ## Test the CUDA and NCCL code against doubles of the two libraries; ARGS go to go test
	@scripts/install-packages.sh iproute2
	@scripts/install-libfabric.sh
	scripts/gpu-doubles.sh go test -count=1 -tags gpu -timeout 30m -exec 'unshare --map-root-user' ./tests/gpu $(ARGS)

gpu-tests: ## Pack the same tests, timings and a GoMLX transformer for a machine with GPUs
	scripts/gpu-bundle.sh

# The latest release, which the first section of CHANGELOG.md names too.
BASE ?= 1bc9aa8
apidiff: ## Fail if a program or script for the commit BASE would break, unless CHANGELOG.md says so
	@scripts/apidiff.sh $(BASE)

fuzz: ## Run each fuzz target for FUZZTIME (default 1m); ARGS go to go test
	scripts/fuzz.sh $(or $(FUZZTIME),1m) $(ARGS)

bench: ## Time the collectives beside MPI and PyTorch; ARGS go to the benchmark
	@scripts/install-packages.sh libgloo-dev iproute2 hostname dataset-fashion-mnist
	@scripts/install-libfabric.sh
	@scripts/install-mpi.sh
	@scripts/install-pytorch.sh
	go run ./tests/bench $(ARGS)

lint: configure ## Check Go, C++, Python and shell; ONLY="go cpp python shell" picks among them
	@scripts/lint.sh check $(BUILD) $(ONLY)

format: ## Format Go, C++ and Python in place
	@scripts/lint.sh format

clean: ## Remove the build folder
	rm -rf build
