version: 1
description: A drain that is resumed counts against the removal budget.
cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      replicas: 3
      template:
        metadata: {labels: {app: a-web}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
  - kind: Deployment
    metadata: {name: b-web}
    spec:
      replicas: 3
      template:
        metadata: {labels: {app: b-web}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: b}
  - kind: ExtendedDaemonSet
    metadata: {name: agent}
    spec:
      strategy:
        canary:
          autoFail: {canaryTimeout: 20m}
          duration: 4m7s
          noRestartsDuration: 1m
          replicas: 2
        rollingUpdate: {maxUnavailable: 2, slowStartAdditiveIncrease: 3}
      template:
        spec:
          containers: [{image: v1, name: main, resources: {requests: {cpu: 100m}}}]
          priorityClassName: system-node-critical
config:
  node_groups:
    - cloud_provider_group_name: a
      hard_delete_grace_period: 3m31s
      label_key: pool
      label_value: a
      max_nodes: 5
      name: a
      scale_up_cool_down_period: 2m19s
      scale_up_threshold_percent: 80
      soft_delete_grace_period: 26s
      taint_lower_capacity_threshold_percent: 30
      taint_upper_capacity_threshold_percent: 60
controller: {action_lag: 2s, watch_lag: 4s}
kubelet: {stop_time: 36s}
machines:
  a: {allocatable: {cpu: 4, memory: 32Gi}}
  b:
    allocatable: {cpu: 8, memory: 32Gi}
    boot_time: {uniform: [10s, 1m39s]}
    initial: 2
seed: 4568
timeline:
  - at: 11m47s
    config:
      node_groups:
        - cloud_provider_group_name: b
          drain_after: 39s
          fast_node_removal_rate: 3
          hard_delete_grace_period: 11m43s
          label_key: pool
          label_value: b
          max_node_age: 18m12s
          max_nodes: 7
          min_nodes: 1
          name: b
          scale_up_cool_down_period: 2m54s
          scale_up_threshold_percent: 80
          soft_delete_grace_period: 1m20s
          taint_lower_capacity_threshold_percent: 30
          taint_upper_capacity_threshold_percent: 60
      scan_interval: 20s
  - at: 18m25s
    fault: {by: 2m14s, for: 12m11s, kind: slow_cloud}
  - at: 23m7s
    config:
      node_groups:
        - cloud_provider_group_name: a
          drain_after: 2m13s
          fast_node_removal_rate: 2
          hard_delete_grace_period: 3m31s
          label_key: pool
          label_value: a
          max_nodes: 5
          name: a
          scale_up_cool_down_period: 2m19s
          scale_up_threshold_percent: 80
          soft_delete_grace_period: 26s
          taint_lower_capacity_threshold_percent: 30
          taint_upper_capacity_threshold_percent: 60
        - cloud_provider_group_name: b
          hard_delete_grace_period: 11m43s
          label_key: pool
          label_value: b
          max_nodes: 7
          name: b
          scale_up_cool_down_period: 2m54s
          scale_up_threshold_percent: 80
          soft_delete_grace_period: 1m20s
          taint_lower_capacity_threshold_percent: 30
          taint_upper_capacity_threshold_percent: 60
      removal: {max_parallel: 1}
      scan_interval: 20s
  - at: 25m19s
    fault: {for: 3m16s, kind: unanswered_actions, share: 0.7}
  - {at: 26m34s, fault: {for: 9m9s, kind: unanswered_actions}}
workloads:
  - generate:
      bursts:
        - {at: 23m2s, jobs: 1}
        - {at: 11m18s, jobs: 11}
        - {at: 8m55s, jobs: 11}
      cpu: {choice: [500m, 1, 3]}
      duration: {uniform: [20s, 15m40s]}
    name: a-job
    node_selector: {pool: a}
  - generate:
      bursts: [{at: 22m41s, jobs: 3, over: 1m42s}]
      cpu: {choice: [1, 3]}
      duration: {uniform: [20s, 6m9s]}
    name: b-job
    node_selector: {pool: b}
