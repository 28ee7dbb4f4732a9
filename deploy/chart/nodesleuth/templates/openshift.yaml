{{- if and .Values.daemonSet.enabled (include "nodesleuth.isOpenShift" .) -}}
{{- $pod := (include (print .Template.BasePath "/daemonset.yaml") . | fromYaml).spec.template.spec -}}
# What the agent's pod asks for. Of OpenShift's own SCCs, only privileged admits it.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: nodesleuth
{{ include "nodesleuth.sccCommon" . }}
allowHostPID: {{ $pod.hostPID | default false }}
allowHostDirVolumePlugin: true
allowedCapabilities: {{ (first $pod.containers).securityContext.capabilities.add | default list | toJson }}
# The service account's token is a projected volume or, in early releases, a Secret.
volumes: [downwardAPI, {{ if not (include "nodesleuth.historyPath" .) }}emptyDir, {{ end }}hostPath, projected, secret]
runAsUser: {type: MustRunAs, uid: 0}
# The pod names the type spc_t and no level. MustRunAs would demand the namespace's level.
seLinuxContext: {type: RunAsAny}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodesleuth-scc
  namespace: {{ .Release.Namespace | quote }}
rules:
  {{- include "nodesleuth.useSCC" "nodesleuth" | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodesleuth-scc
  namespace: {{ .Release.Namespace | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodesleuth-scc
subjects:
  - kind: ServiceAccount
    name: nodesleuth
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
