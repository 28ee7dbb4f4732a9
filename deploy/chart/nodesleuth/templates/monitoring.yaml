{{- if .Values.podMonitor.enabled }}
{{- if not .Values.metrics.expose }}
{{- fail "podMonitor.enabled needs metrics.expose=true: Prometheus cannot reach a node's loopback" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: nodesleuth
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) .Values.podMonitor.labels (include "nodesleuth.label" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "nodesleuth.label" . | nindent 6 }}
  podMetricsEndpoints:
    - interval: {{ .Values.podMonitor.interval }}
      relabelings:
        # The pod declares no port, so its address is put together here, for IPv4 and for IPv6.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: '([^:]+)', targetLabel: __address__, replacement: '${1}:{{ .Values.metrics.port }}'}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: '(.*:.*)', targetLabel: __address__, replacement: '[${1}]:{{ .Values.metrics.port }}'}
        # The alert rules and the dashboard go by these two labels.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        - {action: replace, targetLabel: job, replacement: nodesleuth}
        # So a node's series go on across an upgrade, and its two pods in a rollout are one target.
        - {action: labeldrop, regex: pod}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: nodesleuth
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) .Values.prometheusRule.labels (include "nodesleuth.label" . | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | required "the chart lacks files/alerts.yaml: run make generate" | nindent 2 }}
{{- end }}
