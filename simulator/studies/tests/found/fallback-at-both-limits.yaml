version: 1
description: No capacity is kept for a fallback node whose group can neither launch nor shrink.
cluster:
  - kind: Deployment
    metadata: {name: b-web}
    spec:
      template:
        metadata: {labels: {app: b-web}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
          topologySpreadConstraints:
            - labelSelector: {matchLabels: {app: b-web}}
              maxSkew: 1
              topologyKey: kubernetes.io/hostname
              whenUnsatisfiable: DoNotSchedule
machines:
  a: {allocatable: {cpu: 4, memory: 32Gi}, foreign: 5}
  b: {allocatable: {cpu: 8, memory: 32Gi}}
seed: 75043
timeline:
  - {at: 3m6s, stock_out: {for: 12m23s, machines: b}}
  - {at: 4m20s, fault: {for: 2m53s, kind: controller_crash}}
  - at: 5m56s
    config:
      node_groups:
        - cloud_provider_group_name: b
          label_key: pool
          label_value: a
          max_nodes: 3
          name: b
          policy: packing
  - {at: 21m31s, fault: {for: 8m25s, kind: failed_actions}}
  - {at: 29m28s, stock_out: {for: 10m43s, machines: b}}
  - at: 40m
    config:
      node_groups:
        - cloud_provider_group_name: a
          label_key: pool
          label_value: a
          max_nodes: 7
          min_nodes: 2
          name: a
          policy: packing
        - cloud_provider_group_name: b
          label_key: pool
          label_value: a
          max_nodes: 3
          name: b
          policy: packing
workloads:
  - generate:
      bursts: [{jobs: 2}]
      cpu: {choice: [3]}
      duration: {uniform: [20s, 12m36s]}
    name: a-job
