{{- if not .Values.existingConfigMap.name -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ebbtide.name" . }}
  namespace: {{ .Release.Namespace | quote }}
data:
  config.yaml: {{ toYaml .Values.config | quote }}
{{- end }}
