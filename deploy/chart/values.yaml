image:
  # Build it from deploy/Containerfile, and push it where the cluster can pull.
  repository: ebbtide
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The config file (docs/config.md). A change reaches the controller without a restart.
config:
  node_groups: []
# Or a ConfigMap that holds it already, such as Escalator's.
existingConfigMap:
  name: ""
  key: nodegroups_config.yaml

# Write nothing, with read-only permissions and one replica.
dryRun: false

cloudProvider: aws
aws:
  region: ""
  assumeRoleArn: ""

replicas: 2
lease:
  namespace: kube-system
  # Escalator's, so that the two never act at once.
  name: escalator-leader-elect

journal:
  # Without a claim, the history ends with the pod. Scaling is safe either way.
  persistent: true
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
