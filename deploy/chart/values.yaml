image:
  # Build it from deploy/Containerfile, and push it where the cluster can pull.
  repository: ebbtide
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# With the controller disabled, the chart installs only the agent.
controller: {enabled: true}

# The config file (docs/reference/config.md). A change reaches the controller without a restart.
# Keep each group's hard_delete_grace_period longer than its longest job, or that job may be killed.
config:
  node_groups: []
  # This also grants what rollouts need (docs/reference/rollouts.md), so set it even with existingConfigMap.
  rollouts: {enabled: false}
# An existing ConfigMap, such as Escalator's, can hold the config file instead.
existingConfigMap:
  name: ""
  key: nodegroups_config.yaml

# The text of a catalogue of instance types: --set-file catalog=types.csv. It replaces the built-in one.
catalog: ""

# In a dry run the controller writes nothing, and has read-only permissions and one replica.
dryRun: false

# aws, gce, clusterapi or karpenter.
cloudProvider: aws
clusterApi:
  # The namespaces of the Machines. If this is empty, the controller may scale Machines in every namespace.
  namespaces: []
aws:
  region: ""
  assumeRoleArn: ""

replicas: 2
lease:
  namespace: kube-system
  # The default is Escalator's Lease, so that only one of the two scales at a time. With no node group the
  # default is ebbtide-rollouts, so that Ebbtide can run rollouts beside Escalator.
  name: ""

journal:
  # true gives each replica a PersistentVolumeClaim. Without one, the journal is lost with the pod, but
  # scaling is still safe.
  # If this is empty, an upgrade keeps what the release has, and a new release has a claim only if
  # storageClassName is set.
  persistent:
  # A StatefulSet cannot change its claim: delete it with --cascade=orphan before such an upgrade.
  storageClassName: ""
  volumeSize: 2Gi
  sizeLimit: 1Gi

port: 8080
logFormat: json
extraArgs: []
extraEnv: []

serviceAccount:
  # For example, eks.amazonaws.com/role-arn.
  annotations: {}
podAnnotations: {}
priorityClassName: system-cluster-critical
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 1Gi}
# Keep the controller off the nodes that it removes.
nodeSelector: {}
tolerations: []

# The node agent, which drains its node on a termination notice (docs/reference/node-agent.md).
agent:
  enabled: false
  # aws, gce or azure. The default is the controller's.
  cloudProvider: ""
  # The admission policy allows only the taint or annotation that is named here, so do not set them in extraArgs.
  taint: ebbtide.io/impending-termination::NoSchedule
  annotation: ""
  # For example, `nsenter --target 1 --mount systemctl reboot`. Setting a command makes the pod privileged.
  rebootCommand: ""
  # Without the host's network, the metadata server may be unreachable (docs/reference/notice-sources.md).
  hostNetwork: true
  port: 9732
  # On the host's network, the port is open only on loopback unless this is set.
  exposePort: false
  extraArgs: []
  extraEnv: []
  serviceAccount:
    annotations: {}
  podAnnotations: {}
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {memory: 128Mi}
  nodeSelector: {kubernetes.io/os: linux}
