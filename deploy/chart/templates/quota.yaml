{{- /* GKE admits pods of the system-* classes outside kube-system only where a quota names their class. */}}
{{- $classes := list -}}
{{- if .Values.controller.enabled }}{{ $classes = append $classes .Values.priorityClassName }}{{ end -}}
{{- if .Values.agent.enabled }}{{ $classes = append $classes .Values.agent.priorityClassName }}{{ end -}}
{{- $critical := list -}}
{{- range $classes }}{{ if hasPrefix "system-" (toString .) }}{{ $critical = append $critical . }}{{ end }}{{ end -}}
{{- if and $critical (ne .Release.Namespace "kube-system") -}}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "ebbtide.name" . }}-critical-pods
  namespace: {{ .Release.Namespace | quote }}
spec:
  # The quota only admits the priority class, and is not meant as a limit: the agent needs a pod on every node.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ uniq $critical | toJson }}}
{{- end }}
