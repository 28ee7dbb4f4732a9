{{- define "nodesleuth.policyPreamble" -}}
failurePolicy: Fail
matchConditions:
  - name: is-the-agent
    expression: >-
      request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:nodesleuth'
      {{- if .Values.hostAgents.enabled }} ||
      'nodesleuth:hosts' in request.userInfo.?groups.orValue([])
      {{- end }}
variables:
  # The apiserver writes a pod's node into its token.
  - name: node
    expression: >-
      {{- if .Values.hostAgents.enabled }}
      request.userInfo.username.startsWith('nodesleuth:node:') ? request.userInfo.username.substring(size('nodesleuth:node:')) :
      {{- end }}
      request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
{{- end }}

{{- define "nodesleuth.policyNeedsNode" -}}
- expression: variables.node != ''
  reason: Forbidden
  message: >-
    the agent's credentials name no node: use the token that the kubelet gives its pod
    {{- if .Values.hostAgents.enabled }}, or on a host the user nodesleuth:node:NAME{{ end }}
{{- end }}

{{- if and .Values.admissionPolicy.enabled (ge (include "nodesleuth.minor" . | int) 30) -}}
# RBAC lets the agent patch any Node's status, and with it the labels. This leaves it its own conditions and keys on its own Node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodesleuth-nodes
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  {{- include "nodesleuth.policyPreamble" . | nindent 2 }}
    - name: own
      expression: >-
        ['APIServerProblem', 'KubeletAuthProblem', 'KubeletHealthProblem', 'NodeResourceProblem', 'PodLifecycleProblem', 'PodNetworkProblem', 'PodRuntimeProblem', 'RBDProblem',
        'VolumeAttachProblem', 'VolumeHealthProblem', 'VolumeMountProblem']
    # As maps, whose keys can be walked. That covers the fields of later versions too.
    - {name: after, expression: dyn(object)}
    - {name: before, expression: dyn(oldObject)}
    - {name: keys, expression: "'nodesleuth.io/keys'"}
  validations:
    {{- include "nodesleuth.policyNeedsNode" . | nindent 4 }}
    - expression: object.metadata.name == variables.node
      reason: Forbidden
      messageExpression: "'the agent on ' + variables.node + ' may change only that Node'"
    - expression: >-
        variables.after.status.?conditions.orValue([]).filter(c, !(c.type in variables.own)) ==
        variables.before.status.?conditions.orValue([]).filter(c, !(c.type in variables.own))
      reason: Forbidden
      message: the agent may change only its own conditions
    - expression: >-
        [variables.after.status, variables.before.status].all(fields, fields.all(field,
        field == 'conditions' || variables.after.status[?field] == variables.before.status[?field]))
      reason: Forbidden
      message: the agent may change nothing in a Node's status but conditions
    - expression: >-
        variables.after.?spec == variables.before.?spec &&
        [variables.after.metadata, variables.before.metadata].all(fields, fields.all(field,
        field in ['managedFields', 'annotations'] || variables.after.metadata[?field] == variables.before.metadata[?field])) &&
        [variables.after.metadata, variables.before.metadata].all(fields, fields.?annotations.orValue({}).all(name,
        name == variables.keys || variables.after.metadata.?annotations[?name] == variables.before.metadata.?annotations[?name]))
      reason: Forbidden
      message: the agent may not change a Node's metadata or spec, but for its own keys
    # A Node's annotations share one limit, so a long one would keep others from writing theirs.
    - expression: >-
        variables.after.metadata.?annotations[?variables.keys] == variables.before.metadata.?annotations[?variables.keys] ||
        size(variables.after.metadata.?annotations[?variables.keys].orValue('')) <= 4096
      reason: Forbidden
      message: the agent's keys may take no more than 4096 characters
---
# RBAC lets the agent write any Event. This keeps it from speaking for another component or node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodesleuth-events
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [events]}
  {{- include "nodesleuth.policyPreamble" . | nindent 2 }}
    - name: events
      expression: "request.operation == 'CREATE' ? [dyn(object)] : [dyn(object), dyn(oldObject)]"
  validations:
    {{- include "nodesleuth.policyNeedsNode" . | nindent 4 }}
    - expression: >-
        variables.events.all(e,
        e.?source.?component.orValue('') == 'nodesleuth' && e.?reportingComponent.orValue('') in ['', 'nodesleuth'] &&
        e.?source.?host.orValue('') == variables.node && e.?reportingInstance.orValue('') in ['', variables.node])
      reason: Forbidden
      messageExpression: "'the agent may write only Events whose source is nodesleuth on ' + variables.node"
    # A policy cannot look up which node a pod is on.
    - expression: >-
        variables.events.all(e, e.involvedObject.?kind.orValue('') == 'Pod' ||
        (e.involvedObject.?kind.orValue('') == 'Node' && e.involvedObject.?name.orValue('') == variables.node))
      reason: Forbidden
      message: the agent may write Events only about pods and its own Node
{{- range list "nodesleuth-nodes" "nodesleuth-events" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
