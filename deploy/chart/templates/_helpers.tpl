{{- define "ebbtide.name" -}}
{{- ternary .Release.Name (printf "%s-ebbtide" .Release.Name) (contains "ebbtide" .Release.Name) | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside the release's namespace, where two releases must not collide. */}}
{{- define "ebbtide.globalName" -}}
{{ .Release.Namespace }}:{{ include "ebbtide.name" . }}
{{- end -}}

{{- define "ebbtide.labels" -}}
app.kubernetes.io/name: ebbtide
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: controller
{{- end -}}

{{- define "ebbtide.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
{{- end -}}

{{- define "ebbtide.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "ebbtide.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end -}}

{{- define "ebbtide.agentName" -}}
{{ include "ebbtide.name" . }}-agent
{{- end -}}

{{- define "ebbtide.agentLabels" -}}
{{ include "ebbtide.labels" . | replace "component: controller" "component: agent" }}
{{- end -}}

{{- define "ebbtide.podIdentity" -}}
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
- name: POD_NAMESPACE
  valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
{{- with .Values.aws.region }}
- {name: AWS_REGION, value: {{ . | quote }}}
{{- end }}
{{- end -}}

{{- define "ebbtide.leaseName" -}}
{{- $scales := or .Values.config.node_groups .Values.existingConfigMap.name -}}
{{ .Values.lease.name | default (ternary "ebbtide-rollouts" "escalator-leader-elect" (not $scales)) }}
{{- end }}

{{/* The names under which agents list their pods in a namespace. The agent has the same number. */}}
{{- define "ebbtide.evictionLeases" -}}
{{- $names := list -}}
{{- range until 32 }}{{ $names = append $names (printf "ebbtide-evictions-%d" .) }}{{ end -}}
{{ toJson $names }}
{{- end }}

{{/* "true" if the journal gets a claim. A StatefulSet cannot gain or lose one, so an installed one decides. */}}
{{- define "ebbtide.hasClaim" -}}
{{- if kindIs "bool" .Values.journal.persistent -}}
{{ .Values.journal.persistent }}
{{- else -}}
{{- $installed := lookup "apps/v1" "StatefulSet" .Release.Namespace (include "ebbtide.name" .) -}}
{{ not (empty (ternary .Values.journal.storageClassName ($installed.spec).volumeClaimTemplates (empty $installed))) }}
{{- end -}}
{{- end }}

{{- define "ebbtide.policyPrefix" -}}
{{ include "ebbtide.agentName" . }}.{{ .Release.Namespace }}
{{- end }}

{{/* In CEL: whether an agent makes the request, and the node that its token names. */}}
{{- define "ebbtide.isAgent" -}}
request.userInfo.username == {{ printf "system:serviceaccount:%s:%s" .Release.Namespace (include "ebbtide.agentName" .) | toJson }}
{{- end }}

{{- define "ebbtide.tokenNode" -}}
request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
{{- end }}
