version: "2"
run:
  build-tags: [root, long, node, release, scale, soak, scenes]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    misspell:
      ignore-rules: [exportfs]
    depguard:
      rules:
        rules-are-pure:
          files: ["**/agent/diagnose/**", "**/probes/facts/*.go", "!$test", "!**/ruletest/*.go"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/nodesleuth/nodesleuth/agent/diagnose
            - github.com/nodesleuth/nodesleuth/agent/internal/words
            - github.com/nodesleuth/nodesleuth/probes/facts
            - github.com/nodesleuth/nodesleuth/probes/quote
            - github.com/nodesleuth/nodesleuth/probes/substr
          deny:
            - {pkg: os, desc: a rule reads only its snapshot}
            - {pkg: syscall, desc: a rule reads only its snapshot}
            - {pkg: net/http, desc: a rule reads only its snapshot}
            - {pkg: math/rand, desc: the same facts must give the same findings}
        subjects-are-independent:
          files: ["**/agent/diagnose/internal/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule$
          deny:
            - {pkg: github.com/nodesleuth/nodesleuth/agent/diagnose/internal/, desc: what two subjects share belongs in package rule}
        probes-do-not-judge:
          files: ["**/probes/**", "**/bpf/**"]
          deny:
            - {pkg: github.com/nodesleuth/nodesleuth/agent, desc: the agent imports the probes}
            - {pkg: github.com/nodesleuth/nodesleuth/deploy, desc: deploy imports the probes}
        plugin-stays-out-of-the-agent:
          files: ["$all", "!**/cmd/kubectl-sleuth/*.go", "!**/deploy/**", "!**/agent/cluster/**"]
          deny:
            - {pkg: k8s.io/cli-runtime, desc: it brings in the whole scheme and kustomize}
            - {pkg: k8s.io/client-go/tools/portforward, desc: only the plugin forwards a port}
            - {pkg: github.com/nodesleuth/nodesleuth/agent/cluster, desc: it is the plugin's alone}
        dead-methods-are-dropped:
          files: ["**/agent/**", "**/probes/**", "**/bpf/**", "**/cmd/nodesleuth/**", "**/cmd/internal/**", "!$test"]
          deny:
            - {pkg: text/template, desc: it makes the linker keep every exported method}
        small-binary:
          deny:
            - {pkg: k8s.io/client-go/kubernetes, desc: every node would pay for the full clientset in memory}
            - {pkg: sigs.k8s.io/controller-runtime, desc: every node would pay for it in memory}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/nodesleuth/nodesleuth]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
