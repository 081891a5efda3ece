version: 1
description: A node whose removal is refused gets its daemon back, though nothing about the Node changes.
config:
  node_groups:
    - cloud_provider_group_name: a
      label_key: pool
      label_value: a
      max_nodes: 8
      min_nodes: 1
      name: a
      policy: packing
machines: {a: {allocatable: {cpu: 8, memory: 32Gi}}}
seed: 83591
timeline:
  - apply:
      kind: ExtendedDaemonSet
      metadata: {name: agent}
      spec:
        strategy:
          canary:
            autoFail: {canaryTimeout: 20m}
            duration: 2m39s
            noRestartsDuration: 1m
            replicas: 1
          rollingUpdate: {maxUnavailable: 1, slowStartAdditiveIncrease: 3}
        template:
          spec:
            containers: [{image: v2, name: main, resources: {requests: {cpu: 100m}}}]
            priorityClassName: system-node-critical
            tolerations: [{operator: Exists}]
    at: 24m45s
  - {at: 31m18s, fault: {by: 3m14s, for: 9m37s, kind: slow_cloud}}
  - {at: 35m1s, notice: {machines: a, within: 30s}}
  - {at: 35m29s, withdraw: {machines: a}}
workloads:
  - generate:
      bursts: [{jobs: 3}]
      cpu: {choice: [3]}
      duration: {uniform: [20s, 8m9s]}
    name: a-job
    node_selector: {pool: a}
