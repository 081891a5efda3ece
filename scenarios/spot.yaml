version: 1
description: >
  A week of CI builds on spot machines, which are reclaimed singly and in bursts. Compare with
  --set config.notices.early_replacement=false.
config:
  notices: {early_replacement: true}
  node_groups:
    - name: ci
      label_key: pool
      label_value: ci
      cloud_provider_group_name: spot
      min_nodes: 2
      max_nodes: 40
      taint_lower_capacity_threshold_percent: 30
      taint_upper_capacity_threshold_percent: 60
      scale_up_threshold_percent: 85
      slow_node_removal_rate: 1
      fast_node_removal_rate: 3
      scale_up_cool_down_period: 3m
      soft_delete_grace_period: 1m
      hard_delete_grace_period: 4000h
machines:
  spot:
    initial: 8
    boot_time: {lognormal: {median: 100s, p95: 150s}}
    price_per_hour: 0.25
    allocatable: {cpu: 16, memory: 64Gi}
    zones: [a, b]
    disruptions:
      - {rate: 0.1/h, within: 2m}
      - {rate: 12/d, share: 0.6, within: 2m}
kubelet: {start_time: 2s, stop_time: 10s}
workloads:
  - name: build
    node_selector: {pool: ci}
    generate:
      rate: 400/h
      until: 7d
      duration: {lognormal: {median: 6m, p95: 20m}, max: 1h}
      sizes:
        - {weight: 3, cpu: 1, memory: 2Gi}
        - {weight: 1, cpu: 4, memory: 12Gi}
expect:
  jobs.failed: 0
  disruptions.pods_cut_short: 0
