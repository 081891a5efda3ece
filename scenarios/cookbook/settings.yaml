version: 1
description: Which settings are the cheapest that hold the 95th percentile of waits under a minute?
config: ../data/ci-groups.yaml
machines:
  ci-nodes:
    boot_time: 2m
    price_per_hour: 0.77
    allocatable: {cpu: 16, memory: 64Gi}
    initial: 2
workloads:
  - name: build
    node_selector: {pool: ci}
    generate:
      rate: 200/h
      until: 2d
      daily: [0.05, 0.05, 0.1, 0.6, 1, 0.8, 1, 0.3]
      duration: {lognormal: {median: 8m, p95: 30m}, max: 90m}
      sizes: [{weight: 6, cpu: 1, memory: 2Gi}, {weight: 3, cpu: 4, memory: 12Gi}, {weight: 1, cpu: 8, memory: 32Gi}]
expect:
  wait_seconds.p95: {max: 60s}
  jobs.killed: 0
search:
  policy:
    10/40/70: {}
    10/70/90:
      config.node_groups.ci.taint_upper_capacity_threshold_percent: 70
      config.node_groups.ci.scale_up_threshold_percent: 90
    10/100/120:
      config.node_groups.ci.taint_upper_capacity_threshold_percent: 100
      config.node_groups.ci.scale_up_threshold_percent: 120
    packing:
      config.node_groups.ci.policy: packing
    packing-2m:
      config.node_groups.ci.policy: packing
      config.node_groups.ci.remove_empty_after: 2m
  config.node_groups.ci.min_nodes: [1, 2]
