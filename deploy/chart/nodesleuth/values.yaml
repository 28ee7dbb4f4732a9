# docs/install.md has a table of these values.

image:
  # No image is published. Build one, and push it to your registry.
  repository: registry.invalid/nodesleuth
  # Empty means the chart's appVersion.
  tag: ""
  # Such as sha256:0123... It takes the tag's place.
  digest: ""
  pullPolicy: IfNotPresent
# Such as [{name: registry-login}].
imagePullSecrets: []

# full:    every probe.
# no-ebpf: for old kernels and runtimes.
# minimal: no eBPF, no ptrace and no access reviews.
profile: full

# The agent's config file: see docs/configuration.md.
# A probe that it switches off also loses its capabilities and its RBAC.
config: {}

# More flags for nodesleuth run, such as [--log-level=debug].
extraArgs: []
# On Linux 5.8 to 5.10 the tracer needs [SYS_RESOURCE].
extraCapabilities: []

resources:
  requests:
    cpu: 10m
    memory: 64Mi
  limits:
    cpu: 500m
    memory: 192Mi

priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
podLabels: {}
podAnnotations: {}

rollout:
  # How many nodes get a new agent at once: a number or a percentage.
  batch: 10%
  # On Kubernetes 1.22 and later, keep the old agent until the new one runs.
  surge: true

history:
  # The nodes' directory for the agent's history, which takes up to 6 MiB and stays after an uninstall.
  # Empty means an emptyDir, which is lost whenever the pod is replaced.
  hostPath: /var/lib/nodesleuth

metrics:
  # A port of the node. It serves the liveness probe too.
  port: 20262
  # Listen on all the node's addresses, and not only on loopback, with no authentication.
  expose: false

# These two need the Prometheus Operator. Its selectors may want labels.
podMonitor:
  # It needs metrics.expose.
  enabled: false
  # The alert rules need 1m or less.
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

rbac:
  # With config.eventsOnly, switch it off once every agent has removed its conditions.
  patchNodeStatus: true

admissionPolicy:
  # On Kubernetes 1.30 and later, confine each agent to its own Node, conditions and Events.
  enabled: true

# For agents that systemd runs on the hosts: see docs/install.md.
hostAgents:
  # Give the group nodesleuth:hosts the agent's permissions, under the same policy.
  enabled: false
daemonSet:
  enabled: true

# A Job that removes the agent's conditions from the Nodes, after helm uninstall.
uninstallHook:
  enabled: true
  # Keep it below helm's --timeout, which is 5 minutes.
  timeoutSeconds: 240
  # Not every taint: it must not be sent to a dead node.
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
