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

# Tests with the tag "root" mostly wait, so they all run side by side.
ROOT_TEST := go test -race -tags root -count=1 -parallel 64 -timeout 20m
LONG_TEST := go test -race -tags root,long -count=1 -parallel 64 -timeout 40m
# Each is a run of the cluster tests. A comma parts the version from more flags.
LONG_RUNS ?= 1.17.5 1.23.6 1.29.4,-json-logs 1.34.3

.PHONY: help build test test-long demo lint portable krew generate clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-10s %s\n", $$1, $$2}' Makefile

build: ## Build the agent, the kubectl plugin and the lab's command into bin/
	@deploy/setup.sh go cgo
	go build -o bin/ ./cmd/...
	ln -sf kubectl-sleuth bin/kubectl_complete-sleuth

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

test-long: build ## Fuzz the log parsers, and run every cluster test on four versions (root)
	go test -run '^$$' -fuzz FuzzParse -fuzztime 1m ./probes/kubeletlog
	go test -run '^$$' -fuzz FuzzRead -fuzztime 1m ./probes/savedlog
	go test -run '^$$' -fuzz FuzzAnalyze -fuzztime 1m ./cmd/nodesleuth
	failed=; for run in $(LONG_RUNS); do \
		$(LONG_TEST) -v ./deploy/e2e -also-old=false -kubernetes $${run//,/ } || failed+=" $$run"; \
	done; [ -z "$$failed" ] || { echo "FAILED on:$$failed" >&2; exit 1; }

demo: build ## Start a throwaway cluster, cause an incident, and see it diagnosed (root)
	bin/nodesleuth-lab demo

lint: ## Run go vet and golangci-lint, on the tests too
	@deploy/setup.sh go cgo $(GOLANGCI)
	go mod tidy -diff
	go vet -tags root ./...
	go vet -tags root,long ./deploy/...
	$(NODESLEUTH_TOOLS)/$(GOLANGCI)/bin/golangci-lint run

# Optimising would take as long again, and show nothing more.
PORTABLE := CGO_ENABLED=0 go build -gcflags='all=-N -l -dwarf=false' -ldflags=-w

portable: ## Check that the plugin and the rules build for Linux, macOS and Windows, and the tracer for arm64
	@deploy/setup.sh go
	GOOS=darwin GOARCH=arm64 $(PORTABLE) ./cmd/kubectl-sleuth ./probes/savedlog
	GOOS=windows GOARCH=amd64 $(PORTABLE) ./cmd/kubectl-sleuth ./probes/savedlog
	GOOS=linux GOARCH=arm64 $(PORTABLE) ./cmd/kubectl-sleuth ./bpf

krew: ## Pack the plugin for each platform into bin/krew/, with its manifest. Needs VERSION and URL
	@deploy/setup.sh go
	deploy/krew/pack.sh "$(VERSION)" "$(URL)" bin/krew

generate: ## Rebuild the eBPF objects and docs/reasons.md
	@deploy/setup.sh go cgo clang
	go generate ./...
	page=$$(go run ./cmd/nodesleuth reasons -o markdown) && echo "$$page" >docs/reasons.md

clean: ## Remove bin/
	rm -rf bin
