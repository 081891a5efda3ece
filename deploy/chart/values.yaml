image:
  # Build it from deploy/Containerfile, and push it where the cluster can pull.
  repository: ebbtide
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Off, the chart installs only the agent.
controller: {enabled: true}

# The config file (docs/reference/config.md). A change reaches the controller without a restart.
# Keep each group's hard_delete_grace_period longer than its longest job, or that job may be killed.
config:
  node_groups: []
  # This also grants what rollouts need (docs/reference/rollouts.md), so set it even with existingConfigMap.
  rollouts: {enabled: false}
# Or a ConfigMap that holds it already, such as Escalator's.
existingConfigMap:
  name: ""
  key: nodegroups_config.yaml

# Write nothing, with read-only permissions and one replica.
dryRun: false

# aws, gce or clusterapi.
cloudProvider: aws
clusterApi:
  # Where the Machines are. With none, the controller may scale those of every namespace.
  namespaces: []
aws:
  region: ""
  assumeRoleArn: ""

replicas: 2
lease:
  namespace: kube-system
  # The default is Escalator's, so that the two never act at once. With no node group it is
  # ebbtide-rollouts, so that they can.
  name: ""

journal:
  # true gives each replica a claim. Without one, the history ends with the pod; scaling is safe either way.
  # Left empty, an installed release stays as it is, and a new one has a claim only if a class is named.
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
  # Such as eks.amazonaws.com/role-arn.
  annotations: {}
podAnnotations: {}
priorityClassName: system-cluster-critical
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 1Gi}
# Keep the controller off the nodes that it removes.
nodeSelector: {}
tolerations: []

# The node agent, which serves termination notices (docs/reference/node-agent.md).
agent:
  enabled: false
  # aws, gce or azure. The default is the controller's.
  cloudProvider: ""
  # The admission policy allows only the mark that is named here, so do not set it in extraArgs.
  taint: ebbtide.io/impending-termination::NoSchedule
  annotation: ""
  # Such as `nsenter --target 1 --mount systemctl reboot`. It makes the pod privileged.
  rebootCommand: ""
  # Without it, the metadata server may be out of reach (docs/reference/notice-sources.md).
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
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}
  nodeSelector: {kubernetes.io/os: linux}
