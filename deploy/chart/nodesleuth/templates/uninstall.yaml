{{- define "nodesleuth.hookMetadata" -}}
name: nodesleuth-uninstall
annotations:
  # After the agents and their permissions have gone, or they would write the conditions back.
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}

{{- if and .Values.daemonSet.enabled .Values.uninstallHook.enabled -}}
# It exists only while the hook runs. The admission policy does not apply to it.
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nodesleuth.hookMetadata" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "nodesleuth.hookMetadata" 0 | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nodesleuth.hookMetadata" 0 | nindent 2 }}
rules:
  # To wait until the agents have gone.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- if include "nodesleuth.isOpenShift" . }}
  {{- include "nodesleuth.useSCC" "nodesleuth-uninstall" | nindent 2 }}
---
# The agents' has gone by the time that the hook runs.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  {{- include "nodesleuth.hookMetadata" 0 | nindent 2 }}
{{ include "nodesleuth.sccCommon" . }}
allowHostPID: false
allowHostDirVolumePlugin: false
allowedCapabilities: []
volumes: [projected, secret]
runAsUser: {type: MustRunAsNonRoot}
seLinuxContext: {type: MustRunAs}
  {{- end }}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  {{- include "nodesleuth.hookMetadata" 1 | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ . }}
  name: nodesleuth-uninstall
subjects:
  - kind: ServiceAccount
    name: nodesleuth-uninstall
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nodesleuth.hookMetadata" 2 | nindent 2 }}
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  # It ends a Job whose pod never starts, too.
  activeDeadlineSeconds: {{ .Values.uninstallHook.timeoutSeconds }}
  backoffLimit: 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodesleuth-uninstall
    spec:
      serviceAccountName: nodesleuth-uninstall
      restartPolicy: Never
      {{- range $field := list "imagePullSecrets" "nodeSelector" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.uninstallHook.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      # It reaches the apiserver wherever the agent did, whatever the CNI or a NetworkPolicy allows.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      # A Job does not fail while its pod is terminating, which on a dead node is for ever.
      terminationGracePeriodSeconds: 0
      containers:
        - name: uninstall
          image: {{ include "nodesleuth.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # An agent that outlasts the wait has already lost its permissions.
          args: [remove-conditions, "--agent-namespace={{ .Release.Namespace }}", --force]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {cpu: 500m, memory: 192Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
{{- end }}
