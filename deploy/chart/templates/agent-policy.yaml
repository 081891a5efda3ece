{{- /* Confines each agent to the node in its token, so that one compromised node cannot drain another. */}}
{{- if .Values.agent.enabled -}}
{{- $prefix := include "ebbtide.policyPrefix" . -}}
{{- $isAgent := include "ebbtide.isAgent" . -}}
{{- $node := include "ebbtide.tokenNode" . -}}
{{- $leases := include "ebbtide.evictionLeases" . -}}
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
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leases], resourceNames: {{ $leases }}}
  matchConditions:
    - name: is-an-agent
      expression: {{ $isAgent | quote }}
  variables:
    - {name: node, expression: {{ $node | quote }}}
    - {name: isNode, expression: "request.resource.resource == 'nodes'"}
    - {name: before, expression: "dyn(oldObject)"}
    - {name: after, expression: "dyn(object)"}
    - {name: exclusion, expression: "'node.kubernetes.io/exclude-from-external-load-balancers'"}
  validations:
    - expression: variables.node != ''
      message: an agent's token must be bound to a pod on a node
    - expression: "!variables.isNode || request.name == variables.node"
      message: an agent may change only its own node
    - expression: request.operation != 'DELETE' || variables.before.spec.?nodeName.orValue('') == variables.node
      message: an agent may delete only the pods of its own node
    - expression: >-
        request.resource.resource != 'pods' || request.operation != 'CREATE'
        || 'ebbtide.io/from-node' in variables.after.metadata.?labels.orValue({})
        || variables.after.metadata.?labels[?'ebbtide.io/lease'].orValue('') in {{ $leases }}
      message: an agent's eviction must have the label ebbtide.io/from-node or name a Lease in ebbtide.io/lease, so that it is checked
    - expression: >-
        request.resource.resource != 'leases'
        || (variables.after.spec.?holderIdentity.orValue('') == variables.node && !has(variables.after.metadata.finalizers))
      message: an agent's Lease must be held by its own node, and have no finalizer
    - expression: >-
        !variables.isNode || (
          ['ownerReferences', 'finalizers'].all(key, variables.before.metadata[?key] == variables.after.metadata[?key])
          && [variables.before, variables.after].all(node, node.metadata.?labels.orValue({}).all(key,
               variables.before.metadata.?labels[?key] == variables.after.metadata.?labels[?key]
               || (key == variables.exclusion && node.metadata.labels[key] == 'ebbtide')))
          && [variables.before.spec, variables.after.spec].all(spec, spec.all(key,
               key == 'taints' || variables.before.spec[?key] == variables.after.spec[?key]))
          && variables.before.spec.?taints.orValue([]).filter(taint, taint.key != {{ $taint }})
             == variables.after.spec.?taints.orValue([]).filter(taint, taint.key != {{ $taint }})
          && [variables.before, variables.after].all(node, node.metadata.?annotations.orValue({}).all(key,
               key in {{ $annotations }}
               || variables.before.metadata.?annotations[?key] == variables.after.metadata.?annotations[?key])))
      message: an agent may change only its own taint, annotations and load balancer label
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $prefix }}.own-node
spec:
  policyName: {{ $prefix }}.own-node
  validationActions: [Deny]
{{- end }}
