# ebbtide simulate scenario.yaml --html report.html   what it costs, and how long jobs wait
# ebbtide compare scenario.yaml                       its `variants`, beside it
# ebbtide plan scenario.yaml                          the cheapest of `search` that meets `expect`
version: 1
description: Two days of CI builds on one pool.
config:                  # an Escalator file works here too, or its path
  node_groups:
    - name: ci
      label_key: pool
      label_value: ci
      cloud_provider_group_name: ci-nodes
      min_nodes: 1
      max_nodes: 40
      policy: threshold
      taint_lower_capacity_threshold_percent: 10
      taint_upper_capacity_threshold_percent: 40
      scale_up_threshold_percent: 70
      slow_node_removal_rate: 2
      fast_node_removal_rate: 5
      scale_up_cool_down_period: 2m
      soft_delete_grace_period: 1m
      hard_delete_grace_period: 4000h   # a node tainted this long is removed, and its jobs are killed
      scale_on_starve: true
machines:
  ci-nodes:
    initial: 1
    boot_time: {lognormal: {median: 100s, p95: 150s}}
    price_per_hour: 0.77
    allocatable: {cpu: 16, memory: 64Gi}
workloads:
  - name: build
    node_selector: {pool: ci}
    generate:            # or `trace: jobs.csv`, with the columns submit,duration,cpu,memory
      rate: 200/h
      until: 2d
      daily: [0.05, 0.05, 0.1, 0.6, 1, 0.8, 1, 0.3]   # a factor for each three hours
      duration: {lognormal: {median: 8m, p95: 30m}, max: 90m}
      sizes:
        - {weight: 6, cpu: 1, memory: 2Gi}
        - {weight: 3, cpu: 4, memory: 12Gi}
        - {weight: 1, cpu: 8, memory: 32Gi}
expect:
  wait_seconds.p95: {max: 60s}
  jobs.killed: 0
variants:
  packing: {config.node_groups.ci.policy: packing}
  twice the jobs: {workloads.build.scale: 2}
search:
  config.node_groups.ci.taint_upper_capacity_threshold_percent: [40, 55, 65]
  config.node_groups.ci.scale_up_threshold_percent: 70..100:10
