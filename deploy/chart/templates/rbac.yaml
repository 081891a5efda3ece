{{- if .Values.controller.enabled -}}
{{- $name := include "ebbtide.globalName" . -}}
{{- $rollouts := .Values.config.rollouts.enabled -}}
{{- $karpenter := eq .Values.cloudProvider "karpenter" -}}
{{- /* The groups of an existing ConfigMap cannot be seen from here. */ -}}
{{- $instanceTypes := or $karpenter .Values.existingConfigMap.name -}}
{{- range .Values.config.node_groups -}}
{{- $instanceTypes = or $instanceTypes .instance_types .requirements .capacity_types -}}
{{- end -}}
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
  # Services tell the controller whether a node must leave load balancers before it is terminated.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, volumeattachments, csistoragecapacities]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  {{- if $karpenter }}
  - apiGroups: [karpenter.sh]
    resources: [nodepools, nodeclaims]
    verbs: [list]
  # An EC2NodeClass says in which zones a pool can launch.
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get]
  {{- end }}
  {{- if and $karpenter (not .Values.dryRun) }}
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [create, delete]
  {{- end }}
  {{- if and $instanceTypes (not .Values.dryRun) }}
  # Groups with instance types nominate pods to the nodes that were launched for them.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- end }}
  {{- if $rollouts }}
  - apiGroups: [datadoghq.com]
    resources: [extendeddaemonsets, extendeddaemonsetreplicasets, extendeddaemonsetsettings]
    verbs: [get, list, watch]
  # Rollouts wait while Datadog's controller holds its Lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [extendeddaemonset-lock]
    verbs: [list]
  {{- end }}
  {{- if and $rollouts (not .Values.dryRun) }}
  - apiGroups: [datadoghq.com]
    resources: [extendeddaemonsets, extendeddaemonsets/status, extendeddaemonsetreplicasets/status, extendeddaemonsetsettings/status]
    verbs: [patch]
  - apiGroups: [datadoghq.com]
    resources: [extendeddaemonsetreplicasets]
    verbs: [create, patch, delete]
  # Some clusters ask for this before they accept an owner reference.
  - apiGroups: [datadoghq.com]
    resources: [extendeddaemonsets/finalizers, extendeddaemonsetreplicasets/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get, create, update]
  {{- end }}
  {{- if not .Values.dryRun }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  # Rollouts delete daemon pods. A forced drain deletes a pod whose PodDisruptionBudget refuses its eviction.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
{{ include "ebbtide.subjects" . }}
{{- if not .Values.dryRun }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Values.lease.namespace | quote }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "ebbtide.leaseName" . | quote }}]
    verbs: [get, update]
  # Kubernetes cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Values.lease.namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
{{ include "ebbtide.subjects" . }}
{{- end }}
{{- end }}
