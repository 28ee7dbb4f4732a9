{{- $disabled := include "nodesleuth.disabled" . | fromJsonArray -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodesleuth
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodesleuth
rules:
  # One watch, on the pods of its own node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # To take over the conditions of the agent before it, and to compare a volume's affinity.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  {{- if include "nodesleuth.patchesNodes" . }}
  # For its conditions, and the public key by which kubectl sleuth knows it.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
  # get and patch count an Event in place of repeating it.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, get, patch]
  {{- if not (has "storageLookups" $disabled) }}
  # To find one pod's Multi-Attach Event.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # By name, and only for a pod that waits, or whose volume is full or fails to grow.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, storageclasses, volumeattachments]
    verbs: [get]
  # To find the node that has a volume, when a pod has waited a minute for it and no Event says where it is.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
  {{- end }}
  {{- if not (has "accessReviews" $disabled) }}
  # To name an apiserver whose Node authorizer lags. It lets the agent ask what any user may do;
  # without it, the finding lacks only that name.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodesleuth
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodesleuth
{{ include "nodesleuth.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodesleuth
  namespace: kube-node-lease
rules:
  # Its own node's, and only while the kubelet is down or idle, or logs trouble with the apiserver.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodesleuth
  namespace: default
rules:
  # The addresses of the apiservers: to check each, and to report by another when one fails.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kubernetes]
    verbs: [get]
  - apiGroups: [""]
    resources: [endpoints]
    resourceNames: [kubernetes]
    verbs: [watch]
{{- range list "kube-node-lease" "default" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodesleuth
  namespace: {{ . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodesleuth
{{ include "nodesleuth.subjects" $ }}
{{- end }}
---
# Bound to no one. Bind it to those who may read the agents' state with kubectl sleuth.
# The agents share their nodes' network, so it also opens every other port on a node's loopback.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodesleuth-reader
  namespace: {{ .Release.Namespace | quote }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # A port-forward is a create over SPDY, and a get over WebSocket.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [create, get]
