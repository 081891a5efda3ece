version: 1
description: A clock that jumps ahead does not fail nodes that are starting.
cluster:
  - kind: StatefulSet
    metadata: {name: a-web}
    spec:
      template:
        metadata: {labels: {app: a-web}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
          tolerations: [{operator: Exists}]
  - kind: ExtendedDaemonSet
    metadata: {name: agent}
    spec:
      strategy:
        canary:
          autoFail: {canaryTimeout: 20m}
          duration: 5m44s
          noRestartsDuration: 1m
          replicas: 2
        rollingUpdate: {maxUnavailable: 2, slowStartAdditiveIncrease: 3}
      template:
        spec:
          containers: [{image: v1, name: main, resources: {requests: {cpu: 100m}}}]
          priorityClassName: system-node-critical
          tolerations: [{key: example.com/dedicated, operator: Exists}]
config:
  node_groups:
    - cloud_provider_group_name: a
      label_key: pool
      label_value: a
      max_nodes: 5
      name: a
      policy: packing
controller: {action_lag: 2s}
machines:
  a:
    allocatable: {cpu: 8, memory: 32Gi}
    taints: [{effect: NoSchedule, key: ebbtide.io/starting}]
seed: 24934
timeline:
  - {at: 4m53s, fault: {by: 40m7s, for: 18m37s, kind: clock_jump}}
  - {at: 13m28s, notice: {machines: a, within: 30s}}
