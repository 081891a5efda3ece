{{- if .Values.controller.enabled -}}
{{- if not .Values.existingConfigMap.name -}}
{{- if not .Values.config.node_groups }}
{{- fail "set config.node_groups or existingConfigMap.name, or controller.enabled=false for the agent alone" }}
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
