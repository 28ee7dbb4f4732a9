# On OpenShift, apply this after one of the other manifests. Rendered from deploy/chart/nodesleuth by make generate.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodesleuth-scc
  namespace: "nodesleuth"
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [nodesleuth]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodesleuth-scc
  namespace: "nodesleuth"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodesleuth-scc
subjects:
  - kind: ServiceAccount
    name: nodesleuth
    namespace: "nodesleuth"
---
# What the agent's pod asks for. Of OpenShift's own SCCs, only privileged admits it.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: nodesleuth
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
allowHostPID: true
allowHostDirVolumePlugin: true
allowedCapabilities: ["BPF","PERFMON","SYS_PTRACE","SYSLOG"]
# The service account's token is a projected volume or, in early releases, a Secret.
volumes: [downwardAPI, hostPath, projected, secret]
runAsUser: {type: MustRunAs, uid: 0}
# The pod names the type spc_t and no level. MustRunAs would demand the namespace's level.
seLinuxContext: {type: RunAsAny}
