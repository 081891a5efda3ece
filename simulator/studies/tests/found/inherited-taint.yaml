version: 1
description: A taint that an earlier process requested is not applied with its old timestamp.
cluster:
  - kind: StatefulSet
    metadata: {name: a-web}
    spec:
      template:
        metadata: {labels: {app: a-web}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
config:
  node_groups:
    - cloud_provider_group_name: a
      fast_node_removal_rate: 3
      hard_delete_grace_period: 4m33s
      label_key: pool
      label_value: a
      max_nodes: 6
      name: a
      scale_up_cool_down_period: 2m59s
      scale_up_threshold_percent: 100
      soft_delete_grace_period: 1m24s
      taint_lower_capacity_threshold_percent: 50
      taint_upper_capacity_threshold_percent: 80
machines:
  a:
    allocatable: {cpu: 4, memory: 32Gi}
    boot_time: {uniform: [10s, 1m38s]}
    initial: 2
seed: 7777
timeline:
  - {at: 6m47s, notice: {kind: rebalance, machines: a}}
  - {at: 14m20s, fault: {kind: relist}}
  - {at: 23m16s, fault: {for: 5m59s, kind: unanswered_actions}}
  - {at: 28m2s, fault: {kind: controller_crash}}
workloads:
  - generate:
      bursts: [{at: 14m11s, jobs: 10}]
      cpu: {choice: [500m, 1]}
      duration: {uniform: [20s, 17m19s]}
    name: a-job
    node_selector: {pool: a}
