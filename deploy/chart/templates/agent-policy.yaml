{{- /* Confines each agent to the node in its token, so that one compromised node cannot drain or doom another. */}}
{{- if .Values.agent.enabled -}}
{{- $prefix := printf "%s.%s" (include "ebbtide.agentName" .) .Release.Namespace -}}
{{- $user := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "ebbtide.agentName" .) | toJson -}}
{{- $node := "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]" -}}
{{- $taint := regexFind "^[^:=]*" .Values.agent.taint | toJson -}}
{{- $annotations := list "ebbtide.io/notices" .Values.agent.annotation | compact | toJson -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $prefix }}.own-node
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    - name: is-an-agent
      expression: {{ printf "request.userInfo.username == %s" $user | quote }}
  variables:
    - {name: node, expression: {{ $node | quote }}}
    - {name: isNode, expression: "request.resource.resource == 'nodes'"}
    - {name: before, expression: "dyn(oldObject)"}
    - {name: after, expression: "dyn(object)"}
  validations:
    - expression: variables.node != ''
      message: an agent's token must be bound to a pod on a node
    - expression: "!variables.isNode || request.name == variables.node"
      message: an agent may change only its own node
    - expression: request.operation != 'DELETE' || variables.before.spec.?nodeName.orValue('') == variables.node
      message: an agent may delete only the pods of its own node
    - expression: request.operation != 'CREATE' || 'ebbtide.io/from-node' in variables.after.metadata.?labels.orValue({})
      message: an agent's eviction must have the label ebbtide.io/from-node, so that it is checked
    - expression: >-
        !variables.isNode || (
          ['labels', 'ownerReferences', 'finalizers'].all(key, variables.before.metadata[?key] == variables.after.metadata[?key])
          && [variables.before.spec, variables.after.spec].all(spec, spec.all(key,
               key == 'taints' || variables.before.spec[?key] == variables.after.spec[?key]))
          && variables.before.spec.?taints.orValue([]).filter(taint, taint.key != {{ $taint }})
             == variables.after.spec.?taints.orValue([]).filter(taint, taint.key != {{ $taint }})
          && [variables.before, variables.after].all(node, node.metadata.?annotations.orValue({}).all(key,
               key in {{ $annotations }}
               || variables.before.metadata.?annotations[?key] == variables.after.metadata.?annotations[?key])))
      message: an agent may change only its own taint and annotations
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $prefix }}.own-node
spec:
  policyName: {{ $prefix }}.own-node
  validationActions: [Deny]
---
{{- /* An Eviction does not name its pod's node, and a policy can look nothing up. So each pod of the
       namespace is a parameter. The label spares everybody else's evictions that cost. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $prefix }}.own-evictions
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: ebbtide.io/from-node, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  # It runs once for each pod of the namespace, and costs least if it ends here.
  matchConditions:
    - name: an-agent-evicts-this-pod
      expression: {{ printf "params.metadata.name == request.name && request.userInfo.username == %s" $user | quote }}
  validations:
    - expression: {{ printf "params.spec.?nodeName.orValue('') == %s" $node | quote }}
      message: an agent may evict only the pods of its own node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $prefix }}.own-evictions
spec:
  policyName: {{ $prefix }}.own-evictions
  paramRef: {selector: {}, parameterNotFoundAction: Deny}
  validationActions: [Deny]
{{- end }}
