{{- /* What the schema cannot say. Before Kubernetes 1.22, an agent that refuses to start has already replaced one that ran. */}}
{{- $reasons := .Files.Get "files/reasons.yaml" | fromYamlArray }}
{{- range keys (dig "reasons" dict .Values.config) }}
{{- if not (has . $reasons) }}
{{- fail (printf "config.reasons: there is no reason %q; nodesleuth reasons lists them" .) }}
{{- end }}
{{- end }}
{{- if and (eq (int .Values.metrics.port) 20261) (not (contains "--state-port" (toJson .Values.extraArgs))) }}
{{- fail "metrics.port: 20261 is the agent's state port; choose another" }}
{{- end }}
{{- if not (or (include "nodesleuth.patchesNodes" .) .Values.config.eventsOnly) }}
{{- fail "rbac.patchNodeStatus=false needs config.eventsOnly=true: the agent could write no condition" }}
{{- end }}
