version: 1
description: >
  A few long jobs outlast the morning's rush. Their nodes are tainted as the pool shrinks, and the
  10-minute hard grace period kills them, so they start over.
config:
  node_groups:
    - name: batch
      label_key: pool
      label_value: batch
      cloud_provider_group_name: batch-nodes
      min_nodes: 1
      max_nodes: 30
      taint_lower_capacity_threshold_percent: 10
      taint_upper_capacity_threshold_percent: 40
      scale_up_threshold_percent: 70
      slow_node_removal_rate: 2
      fast_node_removal_rate: 5
      scale_up_cool_down_period: 2m
      soft_delete_grace_period: 1m
      hard_delete_grace_period: 10m
machines:
  batch-nodes:
    initial: 1
    boot_time: 2m
    price_per_hour: 0.77
    allocatable: {cpu: 16, memory: 64Gi}
workloads:
  - name: report
    node_selector: {pool: batch}
    generate: {rate: 240/h, until: 1h, duration: {exponential: {mean: 10m}}, cpu: 2, memory: 4Gi}
  - name: backfill
    node_selector: {pool: batch}
    generate: {bursts: [{at: 20m, jobs: 6, over: 30m}], duration: 3h, cpu: 2, memory: 8Gi}
expect:
  jobs.killed: {min: 1}
  jobs.failed: 0
