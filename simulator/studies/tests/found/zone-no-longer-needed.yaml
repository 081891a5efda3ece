version: 1
description: No node is kept for a pod that fits no zone any more.
cluster:
  - kind: StatefulSet
    metadata: {name: a-web}
    spec:
      replicas: 3
      template:
        metadata: {labels: {app: a-web}}
        spec:
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - labelSelector: {matchLabels: {app: a-web}}
                  topologyKey: topology.kubernetes.io/zone
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {kubernetes.io/arch: amd64, pool: a}
  - kind: PodDisruptionBudget
    metadata: {name: a-web}
    spec: {maxUnavailable: 0, selector: {}}
config:
  node_groups:
    - cloud_provider_group_name: a
      label_key: pool
      label_value: a
      max_nodes: 6
      name: a
      policy: packing
machines: {a: {allocatable: {cpu: 4, memory: 32Gi}, zones: [x, "y"]}}
seed: 89985
timeline:
  - at: 12m51s
    notice: {kind: maintenance, machines: a, within: 300s}
  - {at: 14m, withdraw: {machines: a}}
workloads:
  - generate:
      bursts: [{at: 18m1s, jobs: 7}]
      cpu: {choice: [3]}
      duration: {uniform: [20s, 7m18s]}
    name: a-job
