# .ci/run needs a Debian 12 machine with cgroup v1, and no hosted runner is one.
# The first two jobs do as much of it as a hosted runner can.
name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  checks:
    name: Generated files, lint and unit tests
    runs-on: ubuntu-24.04
    # The committed eBPF objects are those of Debian 12's clang.
    container: golang:1.26-bookworm
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: make generate && git diff --exit-code
      - run: make lint
      - run: make portable
      - run: make test-unit

  clusters:
    name: Cluster tests, without Kubernetes 1.17 and Ceph
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          cache: false # The tests run as root, whose cache is another.
      # With CI set, a test that the machine cannot run is a failure.
      - run: sudo env --unset=CI "PATH=$PATH" make test | tee "$RUNNER_TEMP/log"
      - name: List what was left out
        run: sed -n 's/^LEFT OUT/- &/p' "$RUNNER_TEMP/log" >>"$GITHUB_STEP_SUMMARY"

  everything:
    name: All of .ci/run
    # The variable is the label of your own runner. It gives root, so it gets no pull requests.
    if: vars.DEBIAN_RUNNER != '' && github.event_name == 'push'
    runs-on: ${{ vars.DEBIAN_RUNNER }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: sudo .ci/run
      - name: Give the files back to the runner
        if: always()
        run: sudo chown -R "$(id -u):$(id -g)" .
