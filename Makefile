SHELL := bash
.DEFAULT_GOAL := help

# deploy/setup.sh puts here the tools that the machine lacks.
export NODESLEUTH_TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nodesleuth
GOLANGCI := golangci-lint-2.12.2
HELM := helm-4.2.0
ACTIONLINT := actionlint-1.7.12
export PATH := $(NODESLEUTH_TOOLS)/go/bin:$(NODESLEUTH_TOOLS)/$(HELM)/bin:$(PATH):/usr/local/go/bin:/usr/sbin:/sbin

# The committed eBPF objects are those of this version, on Debian 12.
export BPF2GO_CC ?= clang-14
export BPF2GO_STRIP ?= llvm-strip-14

# golangci-lint's cache holds absolute paths, so one shared between checkouts reports on files of the other.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/.lint-cache

# Tests with the tag "root" mostly wait, so they run side by side. More than 32 of the long ones starve each other on two cores.
ROOT_TEST := go test -race -tags root -count=1 -parallel 64 -timeout 20m
LONG_TEST := go test -race -tags root,long -count=1 -parallel 32 -timeout 60m
FUZZ := go test -run '^$$' -fuzztime 1m -fuzz
# Each is a run of the cluster tests. A comma parts the version from more flags.
LONG_RUNS ?= 1.17.5 1.23.6 1.29.4,-json-logs 1.34.3

# make image runs "$(BUILDER) build": docker, docker buildx, podman or buildah.
BUILDER ?= docker

.PHONY: help build image dist test test-unit test-long test-fuzz test-versions test-install test-image test-dist test-node test-scale test-soak
.PHONY: bench demo lint portable generate clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-14s %s\n", $$1, $$2}' Makefile

build: ## Build the agent, the kubectl plugin and the lab's command into bin/
	@deploy/setup.sh go cgo
	go build -ldflags="$$(deploy/release/version.sh ldflags)" -o bin/ ./cmd/nodesleuth ./cmd/kubectl-sleuth ./cmd/nodesleuth-lab
	ln -sf kubectl-sleuth bin/kubectl_complete-sleuth

image: ## Build the agent's image. Needs IMAGE; takes BUILDER and IMAGE_FLAGS
	$(BUILDER) build --tag $(or $(IMAGE),$(error give a name, as in make image IMAGE=registry.example.com/nodesleuth:v1)) \
		--build-arg VERSION="$$(deploy/release/version.sh version)" --build-arg COMMIT="$$(deploy/release/version.sh commit)" $(IMAGE_FLAGS) .

dist: ## Write the release archives, the chart, krew's manifest and their checksums into bin/dist/
	@deploy/setup.sh go cgo cross $(HELM)
	deploy/release/dist.sh $(URL)

ifeq ($(shell id -u),0)
test: build ## Run the tests; as root, also those on real journald, eBPF and clusters
	@deploy/setup.sh $(HELM)
	bin/nodesleuth-lab setup
	$(ROOT_TEST) $$(go list ./... | grep -v /deploy/e2e)
	$(ROOT_TEST) -v ./deploy/e2e
else
test:
	@[ -z "$$CI" ] || { echo "In CI nothing may be left out: run make test as root." >&2; exit 1; }
	@deploy/setup.sh go $(HELM)
	@if deploy/setup.sh cgo 2>/dev/null; then (set -x; go test -race ./...); else \
		(set -x; CGO_ENABLED=0 go test ./...) && echo "LEFT OUT, for want of gcc or libsystemd-dev: the race detector."; fi
	@echo "LEFT OUT, for want of root: the tests of the eBPF program, of the journal reader, and on real clusters."
	@command -v promtool >/dev/null || echo "LEFT OUT, for want of promtool (Debian's package prometheus): the tests of the alert rules."
	@echo "To run them: sudo make test"
endif

test-unit: ## Run only the unit tests, even as root
	@deploy/setup.sh go cgo $(HELM)
	go test -race ./...

test-long: ## Run each of the test- targets below, one after another; over four hours (root)
	$(MAKE) --keep-going --jobs=1 test-fuzz test-versions test-install test-image test-dist test-node test-scale test-soak

test-fuzz: ## Fuzz each parser for a minute
	@deploy/setup.sh go cgo
	$(FUZZ) FuzzParse ./probes/internal/logs/kubeletlog
	$(FUZZ) FuzzRead ./probes/savedlog
	$(FUZZ) FuzzAnalyze ./cmd/nodesleuth
	$(FUZZ) FuzzParse ./agent/config
	$(FUZZ) FuzzClean ./probes/quote

test-versions: ## Run every test of diagnosis on four Kubernetes versions (root)
test-install: ## Test the profiles, upgrades and uninstalling on the same versions (root)
# The tests of installing start clusters of their own, so they get the CPU to themselves.
test-versions: SELECT := -skip '^TestInstall'
test-install: SELECT := -run '^TestInstall'
test-versions test-install: build
	@deploy/setup.sh $(HELM)
	failed=; for run in $(LONG_RUNS); do \
		$(LONG_TEST) -v ./deploy/e2e $(SELECT) -also-old=false -kubernetes $${run//,/ } || failed+=" $$run"; \
	done; [ -z "$$failed" ] || { echo "FAILED on:$$failed" >&2; exit 1; }

test-image: ## Build the Dockerfile for amd64 and arm64, and diagnose an incident with the image (root)
	@deploy/setup.sh go cgo buildah qemu
	go test -tags root,long,release -count=1 -timeout 60m -v ./deploy/e2e -run '^TestImage'

test-dist: ## Check that a release is reproducible, and that its archives and a clone run elsewhere
	@deploy/setup.sh go cgo cross qemu $(HELM)
	go test -tags release -count=1 -timeout 60m -v ./deploy/release

test-node: ## Test on Debian workers under QEMU, with systemd, AppArmor, NFS, SMB, iSCSI and CephFS (root)
	@deploy/setup.sh go cgo $(HELM)
	go test -tags root,long,node -count=1 -parallel 4 -timeout 90m -v ./deploy/e2e -run '^TestRealNode'

test-scale: ## Count the requests of 15 and of 150 agents, at rest, in an incident and under 429 (root, 8 GB)
	@deploy/setup.sh go cgo
	go test -tags root,scale -count=1 -timeout 60m -v ./deploy/scale -agents 15 -pods 2000
	go test -tags root,scale -count=1 -timeout 90m -v ./deploy/scale

test-soak: ## Disturb a cluster for 30 minutes, and require no false alarm, no miss and no leak (root)
	@deploy/setup.sh go cgo
	go test -tags root,soak -count=1 -timeout 60m -v ./deploy/e2e -run '^TestSoak'

bench: build ## Measure memory and CPU, beside PEER=/path/to/node-problem-detector, and each incident's time to its Event; takes ONLY (root)
	go run ./deploy/bench -peer "$(PEER)" -only "$(ONLY)"

demo: build ## Start a throwaway cluster, cause an incident, and see it diagnosed (root)
	bin/nodesleuth-lab demo

lint: ## Run go vet and golangci-lint, on the tests too, and actionlint
	@deploy/setup.sh go cgo $(GOLANGCI) $(ACTIONLINT)
	go mod tidy -diff
	go vet -tags root,long,node,release,scale,soak ./...
	go vet -tags root ./deploy/...
	$(NODESLEUTH_TOOLS)/$(GOLANGCI)/bin/golangci-lint run
	$(NODESLEUTH_TOOLS)/$(ACTIONLINT)/bin/actionlint

# Optimising would take as long again, and show nothing more. test-dist builds the plugin for every platform.
PORTABLE := CGO_ENABLED=0 go build -gcflags='all=-N -l -dwarf=false' -ldflags=-w

portable: ## Check that the rules build for macOS and Windows, the plugin for Windows, and the tracer for arm64
	@deploy/setup.sh go
	GOOS=darwin GOARCH=arm64 $(PORTABLE) ./agent/diagnose ./probes/savedlog
	GOOS=windows GOARCH=amd64 $(PORTABLE) ./cmd/kubectl-sleuth ./probes/savedlog
	GOOS=linux GOARCH=arm64 $(PORTABLE) ./bpf

generate: ## Rebuild the eBPF objects, docs/reasons.md and the manifests
	@deploy/setup.sh go cgo clang $(HELM)
	go generate ./...
	page=$$(go run ./cmd/nodesleuth reasons -o markdown) && echo "$$page" >docs/reasons.md
	deploy/chart/render.sh

clean: ## Remove bin/
	rm -rf bin
