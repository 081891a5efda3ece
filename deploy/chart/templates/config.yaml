{{- if .Values.controller.enabled -}}
{{- range $key := list "node_groups" "pause_removals" "removal" "notices" "rollouts" "packing" "scan_interval" "dry_mode" -}}
{{- if hasKey $.Values $key }}{{ fail (printf "%s has no effect here; it belongs within config (docs/reference/config.md)" $key) }}{{ end -}}
{{- end -}}
{{- if and .Values.existingConfigMap.name .Values.config.pause_removals -}}
{{- fail "config.pause_removals has no effect with existingConfigMap; set it in that ConfigMap" -}}
{{- end -}}
{{- if and .Values.existingConfigMap.name .Values.catalog -}}
{{- fail "catalog has no effect with existingConfigMap; move the config into the chart's values" -}}
{{- end -}}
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
{{- if .Values.catalog }}
  config.yaml: {{ toYaml (set (deepCopy .Values.config) "catalog" "catalog.csv") | quote }}
  catalog.csv: {{ .Values.catalog | quote }}
{{- else }}
  config.yaml: {{ toYaml .Values.config | quote }}
{{- end }}
{{- end }}
{{- end }}
