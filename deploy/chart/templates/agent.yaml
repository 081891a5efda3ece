{{- if .Values.agent.enabled -}}
{{- $name := include "ebbtide.agentName" . -}}
{{- $global := printf "%s:agent" (include "ebbtide.globalName" .) -}}
{{- $agent := .Values.agent -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{- toYaml $agent.serviceAccount.annotations | nindent 4 }}
---
{{- /* RBAC cannot limit an agent to its own node, so agent-policy.yaml does that. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global | quote }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  # For agent-evictions.yaml. The agent uses server-side apply, whose `create` can be limited to names.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: {{ include "ebbtide.evictionLeases" . }}
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ebbtide.agentLabels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "ebbtide.agentLabels" . | nindent 6 }}
  updateStrategy: {rollingUpdate: {maxUnavailable: 25%}}
  template:
    metadata:
      labels: {{- include "ebbtide.agentLabels" . | nindent 8 }}
      annotations:
        # The agent must outlast the controller's drain, to complete a lifecycle hook.
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
        {{- with $agent.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ $agent.priorityClassName | quote }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml $agent.nodeSelector | nindent 8 }}
      # These nodes run no DaemonSets, or have no metadata server.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, hybrid]}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
      tolerations:
        - operator: Exists
      hostNetwork: {{ $agent.hostNetwork }}
      hostPID: {{ not (empty $agent.rebootCommand) }}
      containers:
        - name: agent
          image: {{ include "ebbtide.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --node=$(NODE_NAME)
            - --cloud-provider={{ $agent.cloudProvider | default .Values.cloudProvider }}
            - --journal=/var/lib/ebbtide/journal
            - --address={{ ternary "127.0.0.1" "" (and $agent.hostNetwork (not $agent.exposePort)) }}:{{ $agent.port }}
            - --log-format={{ .Values.logFormat }}
            {{- if $agent.annotation }}
            - {{ printf "--annotation=%s" $agent.annotation | quote }}
            {{- else }}
            - {{ printf "--taint=%s" $agent.taint | quote }}
            {{- end }}
            {{- with $agent.rebootCommand }}
            - {{ printf "--reboot-command=%s" . | quote }}
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- include "ebbtide.podIdentity" . | nindent 12 }}
            {{- with $agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ $agent.port }}}
          {{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{ $probe }}:
            httpGet: {path: {{ $path }}, port: http{{ if and $agent.hostNetwork (not $agent.exposePort) }}, host: 127.0.0.1{{ end }}}
            timeoutSeconds: 15
            periodSeconds: 20
          {{- end }}
          resources: {{- toYaml $agent.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if $agent.rebootCommand }}
            privileged: true
            runAsUser: 0
            {{- else }}
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            {{- end }}
          volumeMounts:
            - {name: journal, mountPath: /var/lib/ebbtide}
      volumes:
        - name: journal
          emptyDir: {sizeLimit: 64Mi}
{{- end }}
