version: 1
description: >
  A week of CI builds under the packing policy. Compare with
  --set config.node_groups.ci.policy=threshold.
config:
  node_groups:
    - name: ci
      label_key: pool
      label_value: ci
      cloud_provider_group_name: ci-nodes
      max_nodes: 200
      policy: packing
      # These count only under thresholds.
      taint_lower_capacity_threshold_percent: 10
      taint_upper_capacity_threshold_percent: 40
      scale_up_threshold_percent: 70
      slow_node_removal_rate: 2
      fast_node_removal_rate: 5
      scale_up_cool_down_period: 2m
      soft_delete_grace_period: 1m
      hard_delete_grace_period: 4000h
      scale_on_starve: true
machines:
  ci-nodes:
    initial: 1
    boot_time: 2m
    price_per_hour: 0.77
    allocatable: {cpu: 16, memory: 64Gi}
workloads:
  - name: build
    node_selector: {pool: ci}
    generate:
      rate: 600/h
      until: 7d
      daily: [0.05, 0.02, 0.02, 0.1, 0.6, 1, 0.8, 1, 0.9, 0.4, 0.15, 0.1]
      weekly: [1, 1, 1, 1, 1, 0.2, 0.2]
      duration: {lognormal: {median: 6m, p95: 25m}, max: 90m}
      sizes:
        - {weight: 6, cpu: 1, memory: 2Gi}
        - {weight: 3, cpu: 4, memory: 12Gi}
        - {weight: 1, cpu: 8, memory: 32Gi}
  - name: nightly
    node_selector: {pool: ci}
    generate:
      bursts: [{at: 2h, every: 1d, jobs: 60, over: 1m}]
      until: 7d
      duration: {uniform: [20m, 50m]}
      cpu: 4
      memory: 8Gi
expect:
  jobs.killed: 0
  wait_seconds.mean: {max: 30s}
