# A copy of deploy/monitoring/alerts.yaml, by make generate. Do not edit.
# Prometheus rules for nodesleuth. docs/monitoring.md explains them.
# The agents' targets must have the labels job="nodesleuth" and node.
# Series that start with kube_ are kube-state-metrics', of version 2.
groups:
  # The rules of a group run in order, so the two alerts change places in one evaluation.
  - name: nodesleuth.problems
    interval: 30s
    rules:
      # The last value stands for a while, so a restart of the agent or a lost scrape resolves nothing.
      - record: node_condition:nodesleuth_problem:max
        expr: max by (node, condition) (last_over_time(nodesleuth_condition{status="true"}[3m]))

      - record: condition:nodesleuth_problem:sum
        expr: sum by (condition) (node_condition:nodesleuth_problem:max)

      # It begins once three nodes have had a condition for a minute.
      # It ends when none has it, or 15 minutes after three last did.
      - record: condition:nodesleuth_fleet_problem:sum
        expr: |
          condition:nodesleuth_problem:sum > 0
          and (
            min_over_time(condition:nodesleuth_problem:sum[75s]) >= 3
            or (condition:nodesleuth_fleet_problem:sum and max_over_time(condition:nodesleuth_problem:sum[15m]) >= 3)
          )

      - alert: NodesleuthFleetProblem
        expr: condition:nodesleuth_fleet_problem:sum
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.condition }} on several nodes, now {{ $value }}'
          description: >-
            Nodes by reason:
            {{- range printf "count by (reason, owner) (max by (node, reason, owner) (nodesleuth_findings{condition=%q}) > 0)" $labels.condition | query | sortByLabel "reason" }}
            {{ .Labels.reason }} (owner: {{ .Labels.owner }}) {{ .Value }}.{{ end }}
          next_step: Run "kubectl sleuth nodes", which groups the nodes by cause. Look for what they share, and do not reboot them.

      # The wait lets a fleet-wide cause show itself first. It is not a "for", which
      # would start again, and leave a gap, when the fleet's alert ends.
      - alert: NodesleuthNodeProblem
        expr: |
          min_over_time(node_condition:nodesleuth_problem:max[195s]) == 1
          and node_condition:nodesleuth_problem:max offset 3m
          and node_condition:nodesleuth_problem:max
          unless on (condition) condition:nodesleuth_fleet_problem:sum
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.condition }} on {{ $labels.node }}'
          description: >-
            Reasons:
            {{- range printf "max by (reason, owner) (nodesleuth_findings{node=%q, condition=%q}) > 0" $labels.node $labels.condition | query | sortByLabel "reason" }}
            {{ .Labels.reason }} (owner: {{ .Labels.owner }}).{{ end }}
          next_step: Run "kubectl describe node {{ $labels.node }}". The condition's message has the cause and the next safe step.

  # Each of these is one alert, however many nodes it is about. The waits are in the
  # expressions and for each node: with a "for", a rolling restart would count as one long fault.
  - name: nodesleuth.health
    interval: 30s
    rules:
      # A dead node's agent is dead too, so this rests on kube-state-metrics alone. The Node may have been deleted.
      - record: node:nodesleuth_stranded_attachments:count
        expr: |
          count by (node) (
            max by (node, volumeattachment) (last_over_time(kube_volumeattachment_info[3m]))
            and on (volumeattachment) last_over_time(kube_volumeattachment_info[3m] offset 15m)
          )
          unless on (node) max_over_time(kube_node_status_condition{condition="Ready", status=~"true|false"}[15m]) == 1
          and on () last_over_time(kube_node_status_condition{condition="Ready"}[3m])

      - alert: NodesleuthAttachmentOnDeadNode
        expr: sum(node:nodesleuth_stranded_attachments:count)
        labels:
          severity: critical
        annotations:
          summary: 'Volumes still attached to nodes that have been dead for 15 minutes: {{ $value }}'
          description: >-
            Attachments by node, for ten at most:
            {{- range query "topk(10, node:nodesleuth_stranded_attachments:count)" | sortByLabel "node" }}
            {{ .Labels.node }} {{ .Value }}.{{ end }}
          next_step: Run "kubectl sleuth volume". Force no detach until the node is known to be off, as two writers destroy a filesystem.

      - record: node:nodesleuth_expected:group
        expr: group by (node) (up{job="nodesleuth"} or kube_pod_info{created_by_kind="DaemonSet", created_by_name=~".*nodesleuth.*", node!=""})

      # It has no pod that runs, cannot be scraped, or is wedged.
      - record: node:nodesleuth_silent:group
        expr: |
          last_over_time(node:nodesleuth_expected:group[3m])
          and last_over_time(node:nodesleuth_expected:group[3m] offset 10m)
          and on (node) node:nodesleuth_expected:group
          unless on (node) changes(nodesleuth_passes_total[10m]) > 0

      - alert: NodesleuthAgentSilent
        expr: count(node:nodesleuth_silent:group)
        labels:
          severity: warning
        annotations:
          summary: 'Agents that have been silent for 10 minutes: {{ $value }}'
          description: >-
            Their nodes' conditions may be stale. Ten at most:
            {{- range query "topk(10, node:nodesleuth_silent:group)" | sortByLabel "node" }} {{ .Labels.node }}{{ end }}
          next_step: See whether those nodes are up, and then describe their nodesleuth pods and read the logs.

      - alert: NodesleuthNotScraped
        expr: absent(up{job="nodesleuth"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Prometheus has no nodesleuth target, so no problem on a node can alert
          next_step: Check that the DaemonSet exists, and that the PodMonitor or scrape config gives its targets job="nodesleuth".

      # An outage has its own alert.
      - alert: NodesleuthCannotReport
        expr: |
          count(
            max by (node) (max_over_time(nodesleuth_reporting_up[10m])) == 0
            and on (node) nodesleuth_reporting_up offset 10m
            and on (node) nodesleuth_reporting_up
            unless on (node) node_condition:nodesleuth_problem:max{condition="APIServerProblem"} == 1
          )
        labels:
          severity: warning
        annotations:
          summary: 'Agents that have failed for 10 minutes to write conditions or Events: {{ $value }}'
          next_step: Find one with the query "nodesleuth_reporting_up == 0". Its log names the request that fails, and the fix.

      - alert: NodesleuthProbeFailing
        expr: |
          count by (probe) (
            (
              max by (node, probe) (max_over_time(nodesleuth_probe_up[10m])) == 0
              or min by (node, probe) (min_over_time(nodesleuth_probe_lag_seconds[10m])) > 120
            )
            and on (node, probe) nodesleuth_probe_up offset 10m
            and on (node, probe) nodesleuth_probe_up
            unless on (node) node_condition:nodesleuth_problem:max{condition="APIServerProblem"} == 1
          )
        labels:
          severity: warning
        annotations:
          summary: 'Nodes where the probe "{{ $labels.probe }}" has failed or lagged for 10 minutes: {{ $value }}'
          next_step: Find one on the dashboard. Its agent's log names the cause and the fix. Switch off a probe that cannot work on these nodes.

      # A pod's Event is refused whenever its namespace is being deleted.
      - alert: NodesleuthDropping
        expr: count by (kind) (sum by (node, kind) (increase(nodesleuth_dropped_total{kind!="refused_events"}[30m])) > 0)
        labels:
          severity: info
        annotations:
          summary: 'Nodes where the agent lost {{ $labels.kind }} in the last 30 minutes: {{ $value }}'
          next_step: A finding there may be late or missing. Find the nodes on the dashboard; docs/monitoring.md says what causes each kind.
