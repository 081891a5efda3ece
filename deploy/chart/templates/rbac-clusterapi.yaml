{{- if .Values.controller.enabled -}}
{{- if eq .Values.cloudProvider "clusterapi" }}
{{- $name := printf "%s:clusterapi" (include "ebbtide.globalName" .) }}
{{- /* With no namespaces named, one ClusterRole covers them all. */}}
{{- range $namespace := (.Values.clusterApi).namespaces | default (list "") | uniq }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name | quote }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinesets, machinepools]
    verbs: [get]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinesets, machines]
    verbs: [list]
  {{- if not $.Values.dryRun }}
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments/scale, machinesets/scale, machinepools/scale, machines]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name | quote }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
{{ include "ebbtide.subjects" $ }}
{{- end }}
{{- end }}
{{- end }}
