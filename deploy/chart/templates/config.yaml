{{- if .Values.controller.enabled -}}
{{- if not .Values.existingConfigMap.name -}}
{{- if not (or .Values.config.node_groups .Values.config.rollouts.enabled) }}
{{- fail "set config.node_groups, config.rollouts.enabled or existingConfigMap.name, or controller.enabled=false for the agent alone" }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ebbtide.name" . }}
  namespace: {{ .Release.Namespace | quote }}
data:
  config.yaml: {{ toYaml .Values.config | quote }}
{{- end }}
{{- end }}
