SHELL := bash
.DEFAULT_GOAL := help

# deploy/setup.sh puts here the tools that the machine lacks.
export NODESLEUTH_TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nodesleuth
export PATH := $(NODESLEUTH_TOOLS)/go/bin:$(PATH):/usr/local/go/bin:/usr/sbin:/sbin

# The committed eBPF objects are those of this version, on Debian 12.
export BPF2GO_CC ?= clang-14
export BPF2GO_STRIP ?= llvm-strip-14

GOLANGCI_VERSION := 2.12.2
GOLANGCI := $(NODESLEUTH_TOOLS)/golangci-lint-$(GOLANGCI_VERSION)/bin/golangci-lint

# Tests with the tag "root" mostly wait, so they all run side by side.
ROOT_TEST := go test -race -tags root -count=1 -parallel 64 -timeout 20m

.PHONY: help build test test-long demo lint portable generate clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-10s %s\n", $$1, $$2}' Makefile

build: ## Build the agent and the lab's command into bin/
	@deploy/setup.sh go cgo
	go build -o bin/ ./cmd/...

ifeq ($(shell id -u),0)
test: build ## Run the tests; as root, also those on real journald, eBPF and clusters
	bin/nodesleuth-lab setup
	$(ROOT_TEST) $$(go list ./... | grep -v /deploy/e2e)
	$(ROOT_TEST) -v ./deploy/e2e
else
test:
	@[ -z "$$CI" ] || { echo "In CI nothing may be left out: run make test as root." >&2; exit 1; }
	@deploy/setup.sh go
	@if deploy/setup.sh cgo 2>/dev/null; then (set -x; go test -race ./...); else \
		(set -x; CGO_ENABLED=0 go test ./...) && echo "LEFT OUT, for want of gcc or libsystemd-dev: the race detector."; fi
	@echo "LEFT OUT, for want of root: the tests of the eBPF program, of the journal reader, and on real clusters."
	@echo "To run them: sudo make test"
endif

test-long: build ## Fuzz the log parser, and run the cluster tests on more versions (root)
	go test -run '^$$' -fuzz FuzzParse -fuzztime 1m ./probes/kubeletlog
	for version in 1.23.6 1.29.4; do $(ROOT_TEST) -v -skip '/1.17' ./deploy/e2e -kubernetes $$version || exit; done

demo: build ## Start a throwaway cluster, cause an incident, and see it diagnosed (root)
	bin/nodesleuth-lab demo

lint: ## Run go vet and golangci-lint, on the tests too
	@deploy/setup.sh go cgo golangci-lint-$(GOLANGCI_VERSION)
	go mod tidy -diff
	go vet -tags root ./...
	$(GOLANGCI) run

portable: ## Check that the rules build for macOS and Windows, and the tracer for arm64
	@deploy/setup.sh go
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build ./agent/diagnose ./probes/kubeletlog
	CGO_ENABLED=0 GOOS=windows GOARCH=amd64 go build ./agent/diagnose ./probes/kubeletlog
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 go build ./bpf

generate: ## Rebuild the eBPF objects and docs/reasons.md
	@deploy/setup.sh go cgo clang
	go generate ./...
	page=$$(go run ./cmd/nodesleuth reasons -o markdown) && echo "$$page" >docs/reasons.md

clean: ## Remove bin/
	rm -rf bin
