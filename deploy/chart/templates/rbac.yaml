{{- $name := include "ebbtide.globalName" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "ebbtide.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{- toYaml .Values.serviceAccount.annotations | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, volumeattachments, csistoragecapacities]
    verbs: [list, watch]
  {{- if not .Values.dryRun }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
{{ include "ebbtide.subjects" . }}
{{- if not .Values.dryRun }}
{{- /* The Events of Nodes live in `default`. */}}
{{- range $namespace := list "default" .Values.lease.namespace | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name | quote }}
  namespace: {{ $namespace | quote }}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if eq $namespace $.Values.lease.namespace }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $.Values.lease.name | quote }}]
    verbs: [get, update]
  # Kubernetes cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name | quote }}
  namespace: {{ $namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
{{ include "ebbtide.subjects" $ }}
{{- end }}
{{- end }}
