{{- $minor := include "nodesleuth.minor" . | int -}}
{{- $disabled := include "nodesleuth.disabled" . | fromJsonArray -}}
{{- $ebpf := not (has "ebpf" $disabled) -}}
{{- $ptrace := not (has "ptrace" $disabled) -}}
{{- $kernelLog := not (has "kernelLog" $disabled) -}}
{{- $surge := and .Values.rollout.surge (ge $minor 22) -}}
{{- if .Values.daemonSet.enabled -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodesleuth
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodesleuth.label" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "nodesleuth.label" . | nindent 6 }}
  {{- if not $surge }}
  # So that an agent that crashes as it starts stops the rollout.
  minReadySeconds: 10
  {{- end }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      {{- if $surge }}
      # An incident can keep the new pod from starting, so the old one stays until it has.
      maxSurge: {{ .Values.rollout.batch }}
      maxUnavailable: 0
      {{- else }}
      maxUnavailable: {{ .Values.rollout.batch }}
      {{- end }}
  template:
    metadata:
      labels:
        {{- include "nodesleuth.label" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        # The config file. It is no ConfigMap, which a lagging apiserver would keep from the pod.
        # A change rolls the pods, and each keeps the config that it started with.
        nodesleuth.io/config: |
          {{- include "nodesleuth.config" . | nindent 10 }}
        {{- if lt $minor 30 }}
        # The default profile denies reads of other processes' /proc entries.
        # The field that replaces this annotation is unknown before 1.30.
        container.apparmor.security.beta.kubernetes.io/nodesleuth: unconfined
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: nodesleuth
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      # To dial and trace the kubelet's own route, and to work while the CNI is down.
      hostNetwork: true
      {{- if or $ebpf $ptrace }}
      # To name the process behind a connection.
      hostPID: true
      {{- end }}
      # The node's resolver, as the kubelet uses.
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      containers:
        # It declares no ports. Each would be a hostPort, and keep the next pod off the node.
        - name: nodesleuth
          image: {{ include "nodesleuth.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --host-root=/host
            - --metrics-address={{ ternary "" "127.0.0.1" .Values.metrics.expose }}:{{ .Values.metrics.port }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # Not a flag, so that nodesleuth check in this pod takes it too.
            - name: NODESLEUTH_CONFIG
              value: /etc/nodesleuth/config.yaml
          {{- if $surge }}
          # The pod is not ready until this ends, so an agent that crashes as it starts does not displace the old one.
          # minReadySeconds can stall a surge, and a startup probe makes the old pod unready when the kubelet restarts.
          lifecycle:
            postStart:
              {{- if ge $minor 30 }}
              sleep: {seconds: 10}
              {{- else }}
              exec: {command: [sleep, "10"]}
              {{- end }}
          {{- end }}
          # It fails only for a wedged agent, never for an API outage. In a rollout the old agent
          # answers it until it has gone, which is also why there is no readiness probe.
          livenessProbe:
            httpGet:
              host: 127.0.0.1
              port: {{ .Values.metrics.port }}
              path: /healthz
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # The journal and the kubelet's kubeconfig belong to root.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            {{- if ge $minor 30 }}
            # The default profile denies reads of other processes' /proc entries.
            appArmorProfile:
              type: Unconfined
            {{- end }}
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
              {{- if or $ebpf $ptrace $kernelLog .Values.extraCapabilities }}
              add:
                {{- if $ebpf }}
                - BPF # Load the tracer.
                - PERFMON # Attach it, and let it read sockets.
                {{- if not (has "SYS_RESOURCE" .Values.extraCapabilities) }}
                # - SYS_RESOURCE # Needed on Linux 5.8 to 5.10, to lock the tracer's memory.
                {{- end }}
                {{- end }}
                {{- if $ptrace }}
                - SYS_PTRACE # Read the kubelet's files through /proc/PID/root.
                {{- end }}
                {{- if $kernelLog }}
                - SYSLOG # Read the kernel's log.
                {{- end }}
                {{- range .Values.extraCapabilities }}
                - {{ . }}
                {{- end }}
              {{- end }}
          # Never mount / or the kubelet's directory: that would keep every volume busy.
          volumeMounts:
            - {name: config, mountPath: /etc/nodesleuth, readOnly: true}
            {{- range list "proc" "sys" "var/log" "run/log" }}
            - {name: {{ replace "/" "-" . }}, mountPath: /host/{{ . }}, readOnly: true{{ if ge $minor 30 }}, recursiveReadOnly: IfPossible{{ end }}}
            {{- end }}
            - {name: history, mountPath: /var/lib/nodesleuth}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef:
                  fieldPath: metadata.annotations['nodesleuth.io/config']
        {{- with include "nodesleuth.historyPath" . }}
        # The only place to which it writes. Unlike an emptyDir, it outlives an upgrade, and the pod's eviction.
        - {name: history, hostPath: {path: {{ . }}, type: DirectoryOrCreate}}
        {{- else }}
        - {name: history, emptyDir: {}}
        {{- end }}
        - {name: proc, hostPath: {path: /proc}}
        - {name: sys, hostPath: {path: /sys}}
        # Not the journal's own directories: creating /var/log/journal would change where journald stores it.
        - {name: var-log, hostPath: {path: /var/log}}
        - {name: run-log, hostPath: {path: /run/log, type: DirectoryOrCreate}}
{{- end }}
