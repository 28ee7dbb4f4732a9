# For "promtool test rules". Each input has one sample a minute: 1x9 is ten of them.
rule_files: [alerts.yaml]
evaluation_interval: 30s
tests:
  - name: one node pages once, through a restart of its agent and a change of reason
    interval: 1m
    input_series:
      - {series: 'nodesleuth_condition{node="a", condition="RBDProblem", status="true"}', values: 0x4 1x4 stale _ 1x7 0x20}
      - {series: 'nodesleuth_findings{node="a", condition="RBDProblem", reason="RBDIOStalled", owner="storage"}', values: 0x4 1x4 stale _ 0x30}
      - {series: 'nodesleuth_findings{node="a", condition="RBDProblem", reason="CephUnreachable", owner="network"}', values: 0x9 stale _ 1x7 0x20}
      # A short trouble, a blind agent and a new node's first minutes page no one.
      - {series: 'nodesleuth_condition{node="b", condition="APIServerProblem", status="true"}', values: 0x4 1x1 0x30}
      - {series: 'nodesleuth_condition{node="b", condition="RBDProblem", status="unknown"}', values: 1x40}
      - {series: 'nodesleuth_condition{node="c", condition="PodRuntimeProblem", status="true"}', values: _x10 1x1 0x30}
    alert_rule_test:
      - {eval_time: 7m30s, alertname: NodesleuthNodeProblem}
      - eval_time: 8m
        alertname: NodesleuthNodeProblem
        exp_alerts:
          - exp_labels: {severity: critical, node: a, condition: RBDProblem}
            exp_annotations:
              summary: RBDProblem on a
              description: 'Reasons: RBDIOStalled (owner: storage).'
              next_step: Run "kubectl describe node a". The condition's message has the cause and the next safe step.
    promql_expr_test:
      # Every evaluation from 8m to 19m30s.
      - expr: sum by (alertname, node) (count_over_time(ALERTS{severity="critical"}[1h]))
        eval_time: 35m
        exp_samples: [{labels: '{alertname="NodesleuthNodeProblem", node="a"}', value: 24}]

  - name: a cause that spreads and recedes has no gap, no overlap and no flap
    interval: 1m
    input_series:
      - {series: 'nodesleuth_condition{node="a", condition="RBDProblem", status="true"}', values: 0 1x58 0x10}
      - {series: 'nodesleuth_condition{node="b", condition="RBDProblem", status="true"}', values: 0x5 1x23 0x40}
      # The count goes back and forth across the threshold.
      - {series: 'nodesleuth_condition{node="c", condition="RBDProblem", status="true"}', values: 0x11 1x2 0x1 1 0 1 0x2 1x1 0x50}
      - {series: 'nodesleuth_findings{node="a", condition="RBDProblem", reason="RBDIOStalled", owner="storage"}', values: 2x70}
      - {series: 'nodesleuth_findings{node="b", condition="RBDProblem", reason="RBDIOStalled", owner="storage"}', values: 1x70}
      - {series: 'nodesleuth_findings{node="c", condition="RBDProblem", reason="CephUnreachable", owner="network"}', values: 1x70}
      - {series: 'nodesleuth_findings{node="c", condition="RBDProblem", reason="RBDMapFailed", owner="storage"}', values: 0x70}
      # Another condition is another cause.
      - {series: 'nodesleuth_condition{node="d", condition="PodRuntimeProblem", status="true"}', values: 0x14 1x9 0x50}
    alert_rule_test:
      - eval_time: 14m
        alertname: NodesleuthFleetProblem
        exp_alerts:
          - exp_labels: {severity: critical, condition: RBDProblem}
            exp_annotations:
              summary: RBDProblem on several nodes, now 3
              description: 'Nodes by reason: CephUnreachable (owner: network) 1. RBDIOStalled (owner: storage) 2.'
              next_step: Run "kubectl sleuth nodes", which groups the nodes by cause. Look for what they share, and do not reboot them.
    promql_expr_test:
      - expr: min_over_time((count(ALERTS{condition="RBDProblem", alertstate="firing"}) or vector(0))[55m:30s])
        eval_time: 59m30s
        exp_samples: [{labels: '{}', value: 1}]
      - expr: count_over_time((ALERTS{alertname="NodesleuthNodeProblem"} and on (condition) ALERTS{alertname="NodesleuthFleetProblem"})[1h:30s])
        eval_time: 60m
      - expr: changes((count(ALERTS{alertname="NodesleuthFleetProblem"}) or vector(0))[1h:30s])
        eval_time: 60m
        exp_samples: [{labels: '{}', value: 2}]
      - expr: count by (alertname, node) (ALERTS{severity="critical"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="NodesleuthFleetProblem"}', value: 1}
          - {labels: '{alertname="NodesleuthNodeProblem", node="d"}', value: 1}
      # The node that is left gets its own alert back.
      - expr: count by (alertname, node) (ALERTS{severity="critical"})
        eval_time: 40m
        exp_samples: [{labels: '{alertname="NodesleuthNodeProblem", node="a"}', value: 1}]
      - {expr: 'ALERTS{severity="critical"}', eval_time: 60m}

  - name: a moment's trouble on many nodes pages no one, nor do two targets for one node make a fleet
    interval: 30s
    input_series:
      - {series: 'nodesleuth_condition{node="a", condition="APIServerProblem", status="true"}', values: 0x4 1x1 0x20}
      - {series: 'nodesleuth_condition{node="b", condition="APIServerProblem", status="true"}', values: 0x4 1x1 0x20}
      - {series: 'nodesleuth_condition{node="c", condition="APIServerProblem", status="true"}', values: 0x4 1x1 0x20}
      - {series: 'nodesleuth_condition{node="a", pod="old", condition="RBDProblem", status="true"}', values: 0x4 1x4 0x20}
      - {series: 'nodesleuth_condition{node="a", pod="new", condition="RBDProblem", status="true"}', values: 0x4 1x4 0x20}
      - {series: 'nodesleuth_condition{node="b", condition="RBDProblem", status="true"}', values: 0x4 1x4 0x20}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{severity="critical"}[1h])', eval_time: 12m}

  - name: attachments on dead nodes
    interval: 1m
    input_series:
      - {series: 'kube_volumeattachment_info{node="dead", volumeattachment="csi-1"}', values: 1x39 stale}
      - {series: 'kube_volumeattachment_info{node="dead", volumeattachment="csi-2"}', values: 1x39 stale}
      - {series: 'kube_node_status_condition{node="dead", condition="Ready", status="true"}', values: 1x9 0x50}
      - {series: 'kube_node_status_condition{node="dead", condition="Ready", status="unknown"}', values: 0x9 1x50}
      - {series: 'kube_volumeattachment_info{node="deleted", volumeattachment="csi-3"}', values: 1x39 stale}
      - {series: 'kube_node_status_condition{node="deleted", condition="Ready", status="true"}', values: 1x9 stale}
      # The controller detaches this one by itself, after 5 minutes and 6 more.
      - {series: 'kube_volumeattachment_info{node="released", volumeattachment="csi-4"}', values: 1x20 stale}
      - {series: 'kube_node_status_condition{node="released", condition="Ready", status="true"}', values: 1x9 0x50}
      - {series: 'kube_volumeattachment_info{node="rebooted", volumeattachment="csi-5"}', values: 1x60}
      - {series: 'kube_node_status_condition{node="rebooted", condition="Ready", status="true"}', values: 1x9 0x9 1x40}
      # A kubelet that says it is not ready is alive.
      - {series: 'kube_volumeattachment_info{node="unready", volumeattachment="csi-6"}', values: 1x60}
      - {series: 'kube_node_status_condition{node="unready", condition="Ready", status="false"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 23m, alertname: NodesleuthAttachmentOnDeadNode}
      - eval_time: 25m
        alertname: NodesleuthAttachmentOnDeadNode
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 'Volumes still attached to nodes that have been dead for 15 minutes: 3'
              description: 'Attachments by node, for ten at most: dead 2. deleted 1.'
              next_step: Run "kubectl sleuth volume". Force no detach until the node is known to be off, as two writers destroy a filesystem.
      - {eval_time: 43m, alertname: NodesleuthAttachmentOnDeadNode}

  - name: without the Nodes' series, no node is taken for dead
    interval: 1m
    input_series:
      - {series: 'kube_volumeattachment_info{node="a", volumeattachment="csi-1"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 30m, alertname: NodesleuthAttachmentOnDeadNode}

  - name: silent agents
    interval: 1m
    input_series:
      - {series: 'up{job="nodesleuth", node="down"}', values: 1x9 0x19 1x20}
      - {series: 'nodesleuth_passes_total{node="down"}', values: 0+15x9 stale _x19 0+15x20}
      - {series: 'up{job="nodesleuth", node="wedged"}', values: 1x50}
      - {series: 'nodesleuth_passes_total{node="wedged"}', values: 0+15x9 135x19 0+15x20}
      - {series: 'kube_pod_info{created_by_kind="DaemonSet", created_by_name="nodesleuth", node="pending"}', values: _x10 1x19 stale}
      - {series: 'up{job="nodesleuth", node="restarted"}', values: 1x9 0x4 1x40}
      - {series: 'nodesleuth_passes_total{node="restarted"}', values: 0+15x9 stale _x4 0+15x40}
      - {series: 'up{job="nodesleuth", node="removed"}', values: 1x9 0x2 stale}
      - {series: 'nodesleuth_passes_total{node="removed"}', values: 0+15x9 stale}
      - {series: 'up{job="nodesleuth", node="new"}', values: _x15 0x6 1x30}
      - {series: 'nodesleuth_passes_total{node="new"}', values: _x22 0+15x30}
      - {series: 'kube_pod_info{created_by_kind="DaemonSet", created_by_name="other", node="windows"}', values: 1x50}
    alert_rule_test:
      - {eval_time: 17m, alertname: NodesleuthAgentSilent}
      - eval_time: 21m
        alertname: NodesleuthAgentSilent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 'Agents that have been silent for 10 minutes: 3'
              description: "Their nodes' conditions may be stale. Ten at most: down pending wedged"
              next_step: See whether those nodes are up, and then describe their nodesleuth pods and read the logs.
      - {eval_time: 32m, alertname: NodesleuthAgentSilent}
      - {eval_time: 32m, alertname: NodesleuthNotScraped}

  - name: no targets
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: NodesleuthNotScraped}
      - eval_time: 10m
        alertname: NodesleuthNotScraped
        exp_alerts:
          - exp_labels: {severity: warning, job: nodesleuth}
            exp_annotations:
              summary: Prometheus has no nodesleuth target, so no problem on a node can alert
              next_step: Check that the DaemonSet exists, and that the PodMonitor or scrape config gives its targets job="nodesleuth".

  - name: agents that are blind, behind or refused
    interval: 1m
    input_series:
      - {series: 'nodesleuth_probe_up{node="failed", probe="kubeletLog"}', values: 0x19 1x10}
      - {series: 'nodesleuth_probe_up{node="behind", probe="kubeletLog"}', values: 1x30}
      - {series: 'nodesleuth_probe_lag_seconds{node="behind", probe="kubeletLog"}', values: 300x19 2x10}
      - {series: 'nodesleuth_reporting_up{node="failed"}', values: 0x19 1x10}
      # These are too short, too new, switched off since, or part of an outage.
      - {series: 'nodesleuth_probe_up{node="brief", probe="rbd"}', values: 1x9 0x7 1x20}
      - {series: 'nodesleuth_probe_lag_seconds{node="brief", probe="rbd"}', values: 2x9 60+60x7 2x20}
      - {series: 'nodesleuth_reporting_up{node="brief"}', values: 1x9 0x7 1x20}
      - {series: 'nodesleuth_probe_up{node="new", probe="rbd"}', values: _x12 0x5 1x20}
      - {series: 'nodesleuth_reporting_up{node="new"}', values: _x12 0x5 1x20}
      - {series: 'nodesleuth_probe_up{node="off", probe="ebpf"}', values: 0x12 stale}
      - {series: 'nodesleuth_probe_up{node="cut", probe="apiserverAddresses"}', values: 0x30}
      - {series: 'nodesleuth_reporting_up{node="cut"}', values: 0x30}
      - {series: 'nodesleuth_condition{node="cut", condition="APIServerProblem", status="true"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: NodesleuthProbeFailing}
      - {eval_time: 9m, alertname: NodesleuthCannotReport}
      - eval_time: 17m
        alertname: NodesleuthProbeFailing
        exp_alerts:
          - exp_labels: {severity: warning, probe: kubeletLog}
            exp_annotations:
              summary: 'Nodes where the probe "kubeletLog" has failed or lagged for 10 minutes: 2'
              next_step: Find one on the dashboard. Its agent's log names the cause and the fix. Switch off a probe that cannot work on these nodes.
      - eval_time: 17m
        alertname: NodesleuthCannotReport
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 'Agents that have failed for 10 minutes to write conditions or Events: 1'
              next_step: Find one with the query "nodesleuth_reporting_up == 0". Its log names the request that fails, and the fix.
      - {eval_time: 20m, alertname: NodesleuthProbeFailing}
      - {eval_time: 20m, alertname: NodesleuthCannotReport}

  - name: drops
    interval: 1m
    input_series:
      - {series: 'nodesleuth_dropped_total{node="a", kind="tracer_events"}', values: 0x4 7x50}
      - {series: 'nodesleuth_dropped_total{node="b", kind="tracer_events"}', values: 0x4 1x50}
      - {series: 'nodesleuth_dropped_total{node="a", kind="log_series"}', values: 9x4 0x50}
      - {series: 'nodesleuth_dropped_total{node="a", kind="refused_events"}', values: 0+1x50}
    alert_rule_test:
      - {eval_time: 4m, alertname: NodesleuthDropping}
      - eval_time: 6m
        alertname: NodesleuthDropping
        exp_alerts:
          - exp_labels: {severity: info, kind: tracer_events}
            exp_annotations:
              summary: 'Nodes where the agent lost tracer_events in the last 30 minutes: 2'
              next_step: A finding there may be late or missing. Find the nodes on the dashboard; docs/monitoring.md says what causes each kind.
      - {eval_time: 36m, alertname: NodesleuthDropping}
