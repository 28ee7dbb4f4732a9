{{/* Names are fixed. A node takes one agent, and kubectl sleuth finds it by this label. */}}
{{- define "nodesleuth.label" -}}
app.kubernetes.io/name: nodesleuth
{{- end }}

{{- define "nodesleuth.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* The minor version of Kubernetes, as a number. */}}
{{- define "nodesleuth.minor" -}}
{{ (semver .Capabilities.KubeVersion.Version).Minor }}
{{- end }}

{{/* The probes that the profile or the config switches off, as a JSON array. */}}
{{- define "nodesleuth.disabled" -}}
{{- $profiles := dict "full" list "no-ebpf" (list "ebpf") "minimal" (list "ebpf" "ptrace" "accessReviews") -}}
{{ concat (get $profiles .Values.profile) (dig "probes" "disable" list .Values.config) | uniq | default list | toJson }}
{{- end }}

{{- define "nodesleuth.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- with include "nodesleuth.disabled" . | fromJsonArray -}}
{{- $config = mergeOverwrite $config (dict "probes" (dict "disable" .)) -}}
{{- end -}}
{{ toYaml $config }}
{{- end }}

{{/* Empty for no. Under helm upgrade --reuse-values, the value may be absent. */}}
{{- define "nodesleuth.patchesNodes" -}}
{{ if dig "rbac" "patchNodeStatus" true .Values.AsMap }}yes{{ end }}
{{- end }}

{{/* Empty for an emptyDir. Under helm upgrade --reuse-values, the value may be absent. */}}
{{- define "nodesleuth.historyPath" -}}
{{ dig "history" "hostPath" "/var/lib/nodesleuth" .Values.AsMap }}
{{- end }}

{{- define "nodesleuth.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: nodesleuth
    namespace: {{ .Release.Namespace | quote }}
  {{- if .Values.hostAgents.enabled }}
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: nodesleuth:hosts
  {{- end }}
{{- end }}

{{/* Empty for no. helm template needs --api-versions security.openshift.io/v1. */}}
{{- define "nodesleuth.isOpenShift" -}}
{{ if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}yes{{ end }}
{{- end }}

{{/* It sets the fields that OpenShift's schema requires, and no priority, so that it outranks no other SCC. */}}
{{- define "nodesleuth.sccCommon" -}}
priority: 0
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
allowHostNetwork: true
allowHostPorts: false
allowHostIPC: false
defaultAddCapabilities: []
requiredDropCapabilities: [ALL]
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
{{- end }}

{{- define "nodesleuth.useSCC" -}}
- apiGroups: [security.openshift.io]
  resources: [securitycontextconstraints]
  resourceNames: [{{ . }}]
  verbs: [use]
{{- end }}
