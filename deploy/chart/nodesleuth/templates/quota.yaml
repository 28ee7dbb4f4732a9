{{- if and .Values.daemonSet.enabled (hasPrefix "system-" .Values.priorityClassName) -}}
# Some clusters admit critical pods outside kube-system only under a quota that names the class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: nodesleuth
  namespace: {{ .Release.Namespace | quote }}
spec:
  hard:
    pods: "100000"
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [{{ .Values.priorityClassName }}]
{{- end }}
