{{- /* Confines an agent's evictions to its node. An Eviction does not name its pod's node, and a policy
       can look nothing up, so each pod of the namespace must be a parameter. An agent pays for that once,
       with a Lease that lists its pods, or else for each eviction. agent-policy.yaml insists on one of the
       two labels, and they spare everybody else's evictions the cost. */}}
{{- if .Values.agent.enabled -}}
{{- $prefix := include "ebbtide.policyPrefix" . -}}
{{- $isAgent := include "ebbtide.isAgent" . -}}
{{- $node := include "ebbtide.tokenNode" . -}}
{{- $leases := include "ebbtide.evictionLeases" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $prefix }}.own-pod-lists
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leases], resourceNames: {{ $leases }}}
  # This policy runs once for each pod of the namespace, and costs least when a match condition skips it.
  matchConditions:
    - name: lists-this-pod
      expression: object.metadata.?annotations[?'ebbtide.io/pods'].orValue('').contains(' ' + params.metadata.name + '/')
  validations:
    - expression: params.spec.?nodeName.orValue('') == object.spec.holderIdentity
      message: the Lease may list only the pods of the node that holds it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $prefix }}.own-pod-lists
spec:
  policyName: {{ $prefix }}.own-pod-lists
  paramRef: {selector: {}, parameterNotFoundAction: Deny}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $prefix }}.listed-evictions
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: coordination.k8s.io/v1, kind: Lease}
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: ebbtide.io/lease, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    - name: is-an-agent
      expression: {{ $isAgent | quote }}
  # The UID keeps an old Lease from covering a later pod of the same name.
  validations:
    - expression: >-
        params.spec.holderIdentity == {{ $node }}
        && params.metadata.annotations['ebbtide.io/pods'].contains(
             ' ' + request.name + '/' + dyn(object).?deleteOptions.?preconditions.?uid.orValue('none') + ' ')
      message: an agent may evict only the pods that its own Lease lists
{{- range fromJsonArray $leases }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $prefix }}.{{ . }}
spec:
  policyName: {{ $prefix }}.listed-evictions
  matchResources: {objectSelector: {matchLabels: {ebbtide.io/lease: {{ . }}}}}
  paramRef: {name: {{ . }}, parameterNotFoundAction: Deny}
  validationActions: [Deny]
{{- end }}
---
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
  matchConditions:
    - name: an-agent-evicts-this-pod
      expression: {{ printf "params.metadata.name == request.name && %s" $isAgent | quote }}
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
