version: 1
description: No node is untainted for a drain that a budget blocks.
cluster:
  - kind: Deployment
    metadata: {name: b-web}
    spec:
      replicas: 3
      template:
        metadata: {labels: {app: b-web}}
        spec:
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - labelSelector: {matchLabels: {app: b-web}}
                  topologyKey: topology.kubernetes.io/zone
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: b}
  - kind: PodDisruptionBudget
    metadata: {name: b-web}
    spec: {maxUnavailable: 1, selector: {}}
  - {kind: Pod, metadata: {name: b-cache}}
config:
  node_groups:
    - cloud_provider_group_name: b
      label_key: pool
      label_value: b
      max_nodes: 4
      name: b
      policy: packing
machines:
  b:
    allocatable: {cpu: 8, memory: 32Gi}
    initial: 5
    zones: [x, "y"]
scheduler: {lag: 2s}
seed: 53699
