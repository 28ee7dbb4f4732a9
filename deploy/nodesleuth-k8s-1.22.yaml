# nodesleuth for Kubernetes 1.22 and later. Replace the image with one that you have built and pushed.
# Rendered from deploy/chart/nodesleuth by make generate. deploy/manifest.sh picks the safest one for a cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: nodesleuth
  labels:
    # The only level that allows the host's namespaces and hostPath volumes.
    pod-security.kubernetes.io/enforce: privileged
  annotations:
    # On OpenShift, the default node selector would keep the agent off some nodes.
    openshift.io/node-selector: ""
---
# Some clusters admit critical pods outside kube-system only under a quota that names the class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: nodesleuth
  namespace: "nodesleuth"
spec:
  hard:
    pods: "100000"
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodesleuth
  namespace: "nodesleuth"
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
  # For its conditions, and the public key by which kubectl sleuth knows it.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # get and patch count an Event in place of repeating it.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, get, patch]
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
  # To name an apiserver whose Node authorizer lags. It lets the agent ask what any user may do;
  # without it, the finding lacks only that name.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodesleuth
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodesleuth
subjects:
  - kind: ServiceAccount
    name: nodesleuth
    namespace: "nodesleuth"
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
---
# Bound to no one. Bind it to those who may read the agents' state with kubectl sleuth.
# The agents share their nodes' network, so it also opens every other port on a node's loopback.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodesleuth-reader
  namespace: "nodesleuth"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # A port-forward is a create over SPDY, and a get over WebSocket.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodesleuth
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodesleuth
subjects:
  - kind: ServiceAccount
    name: nodesleuth
    namespace: "nodesleuth"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodesleuth
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodesleuth
subjects:
  - kind: ServiceAccount
    name: nodesleuth
    namespace: "nodesleuth"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodesleuth
  namespace: "nodesleuth"
  labels:
    app.kubernetes.io/name: nodesleuth
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodesleuth
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # An incident can keep the new pod from starting, so the old one stays until it has.
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodesleuth
      annotations:
        # The config file. It is no ConfigMap, which a lagging apiserver would keep from the pod.
        # A change rolls the pods, and each keeps the config that it started with.
        nodesleuth.io/config: |
          {}
        # The default profile denies reads of other processes' /proc entries.
        # The field that replaces this annotation is unknown before 1.30.
        container.apparmor.security.beta.kubernetes.io/nodesleuth: unconfined
    spec:
      serviceAccountName: nodesleuth
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      # To dial and trace the kubelet's own route, and to work while the CNI is down.
      hostNetwork: true
      # To name the process behind a connection.
      hostPID: true
      # The node's resolver, as the kubelet uses.
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      containers:
        # It declares no ports. Each would be a hostPort, and keep the next pod off the node.
        - name: nodesleuth
          image: registry.invalid/nodesleuth:dev
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --host-root=/host
            - --metrics-address=127.0.0.1:20262
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # Not a flag, so that nodesleuth check in this pod takes it too.
            - name: NODESLEUTH_CONFIG
              value: /etc/nodesleuth/config.yaml
          # The pod is not ready until this ends, so an agent that crashes as it starts does not displace the old one.
          # minReadySeconds can stall a surge, and a startup probe makes the old pod unready when the kubelet restarts.
          lifecycle:
            postStart:
              exec: {command: [sleep, "10"]}
          # It fails only for a wedged agent, never for an API outage. In a rollout the old agent
          # answers it until it has gone, which is also why there is no readiness probe.
          livenessProbe:
            httpGet:
              host: 127.0.0.1
              port: 20262
              path: /healthz
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          resources:
            limits:
              cpu: 500m
              memory: 192Mi
            requests:
              cpu: 10m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # The journal and the kubelet's kubeconfig belong to root.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
              add:
                - BPF # Load the tracer.
                - PERFMON # Attach it, and let it read sockets.
                # - SYS_RESOURCE # Needed on Linux 5.8 to 5.10, to lock the tracer's memory.
                - SYS_PTRACE # Read the kubelet's files through /proc/PID/root.
                - SYSLOG # Read the kernel's log.
          # Never mount / or the kubelet's directory: that would keep every volume busy.
          volumeMounts:
            - {name: config, mountPath: /etc/nodesleuth, readOnly: true}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: var-log, mountPath: /host/var/log, readOnly: true}
            - {name: run-log, mountPath: /host/run/log, readOnly: true}
            - {name: history, mountPath: /var/lib/nodesleuth}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef:
                  fieldPath: metadata.annotations['nodesleuth.io/config']
        # The only place to which it writes. Unlike an emptyDir, it outlives an upgrade, and the pod's eviction.
        - {name: history, hostPath: {path: /var/lib/nodesleuth, type: DirectoryOrCreate}}
        - {name: proc, hostPath: {path: /proc}}
        - {name: sys, hostPath: {path: /sys}}
        # Not the journal's own directories: creating /var/log/journal would change where journald stores it.
        - {name: var-log, hostPath: {path: /var/log}}
        - {name: run-log, hostPath: {path: /run/log, type: DirectoryOrCreate}}
