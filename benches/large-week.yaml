version: 1
description: A week of 3 million jobs on a pool that reaches 1,000 nodes each day.
config:
  node_groups:
    - name: ci
      label_key: pool
      label_value: ci
      cloud_provider_group_name: ci
      max_nodes: 1000
      taint_lower_capacity_threshold_percent: 30
      taint_upper_capacity_threshold_percent: 60
      scale_up_threshold_percent: 80
      slow_node_removal_rate: 5
      fast_node_removal_rate: 20
      soft_delete_grace_period: 1m
      hard_delete_grace_period: 6h
      scale_up_cool_down_period: 2m
      scale_on_starve: true
machines:
  ci: {initial: 400, boot_time: 2m, allocatable: {cpu: 16, memory: 64Gi}}
kubelet: {pull_time: 20s, start_time: 2s}
workloads:
  - name: build
    node_selector: {pool: ci}
    generate:
      rate: 5/s
      until: 7d
      daily: [0.6, 0.6, 0.8, 1.1, 1.4, 1.4, 1.2, 0.9]
      duration: {exponential: {mean: 18m}}
      cpu: {choice: [500m, 1, 2500m, 4]}
      memory: {choice: [1Gi, 4Gi, 8Gi]}
