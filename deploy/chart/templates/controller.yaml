{{- if .Values.controller.enabled -}}
{{- $name := include "ebbtide.name" . -}}
{{- $hasClaim := eq (include "ebbtide.hasClaim" .) "true" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "ebbtide.labels" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.port }}, targetPort: http}
---
{{- /* A StatefulSet, because each replica needs a journal of its own. */}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ ternary 1 .Values.replicas .Values.dryRun }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "ebbtide.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ebbtide.labels" . | nindent 8 }}
      {{- /* An emptyDir would otherwise block the voluntary drain of the controller's node. */}}
      {{- $evictable := dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "journal" }}
      annotations: {{- merge (dict) (.Values.podAnnotations | default dict) $evictable | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "ebbtide.labels" . | nindent 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: {{ include "ebbtide.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --config=/etc/ebbtide/config.yaml
            - --journal=/var/lib/ebbtide/journal
            - --journal-size={{ .Values.journal.sizeLimit }}
            - --address=:{{ .Values.port }}
            - --cloud-provider={{ .Values.cloudProvider }}
            - --log-format={{ .Values.logFormat }}
            {{- with .Values.aws.assumeRoleArn }}
            - {{ printf "--aws-assume-role-arn=%s" . | quote }}
            {{- end }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- else }}
            - --launch-record={{ .Release.Namespace }}/{{ $name }}-launches
            - --leader-elect
            - --leader-elect-config-namespace={{ .Values.lease.namespace }}
            - --leader-elect-config-name={{ include "ebbtide.leaseName" . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            {{- include "ebbtide.podIdentity" . | nindent 12 }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 15
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/ebbtide, readOnly: true}
            - {name: journal, mountPath: /var/lib/ebbtide}
      volumes:
        - name: config
          configMap:
            {{- if .Values.existingConfigMap.name }}
            name: {{ .Values.existingConfigMap.name | quote }}
            items:
              - {key: {{ .Values.existingConfigMap.key | quote }}, path: config.yaml}
            {{- else }}
            name: {{ $name }}
            {{- end }}
  {{- if not $hasClaim }}
        - name: journal
          emptyDir: {sizeLimit: {{ .Values.journal.volumeSize }}}
  {{- else }}
  volumeClaimTemplates:
    - metadata: {name: journal}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.journal.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources: {requests: {storage: {{ .Values.journal.volumeSize }}}}
  {{- end }}
{{- end }}
