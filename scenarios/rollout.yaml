version: 1
description: >
  A node agent is upgraded twice on a spot pool, while machines are reclaimed and the evening's
  scale-down is under way. The first new version crashes; the second is good.
duration: 4h
config:
  node_groups:
    - name: ci
      label_key: pool
      label_value: ci
      cloud_provider_group_name: spot
      min_nodes: 4
      max_nodes: 80
      taint_lower_capacity_threshold_percent: 30
      taint_upper_capacity_threshold_percent: 60
      scale_up_threshold_percent: 85
      slow_node_removal_rate: 1
      fast_node_removal_rate: 2
      scale_up_cool_down_period: 3m
      soft_delete_grace_period: 1m
      hard_delete_grace_period: 4000h
machines:
  spot:
    initial: 50
    boot_time: 100s
    price_per_hour: 0.25
    allocatable: {cpu: 16, memory: 64Gi}
    zones: [a, b]
    disruptions: [{rate: 0.5/h, within: 2m}]
cluster: [data/agent-v1.yaml]
kubelet: {pull_time: 10s, start_time: 5s, stop_time: 10s}
images:
  agent:v2: {crash_after: 20s}
workloads:
  - name: day
    node_selector: {pool: ci}
    generate: {rate: 1200/h, until: 80m, duration: {uniform: [5m, 20m]}, cpu: 2, memory: 4Gi}
  - name: evening
    node_selector: {pool: ci}
    generate: {rate: 400/h, duration: {uniform: [5m, 20m]}, cpu: 2, memory: 4Gi}
timeline:
  - {at: 1h, apply: data/agent-v2.yaml}
  - {at: 80m, apply: data/agent-v3.yaml}
expect:
  rollout_totals: {rolled_back: 1, completed: 1, unfinished: 0}
  rollout_totals.nodes_with_bad_version: {max: 3}
  jobs.failed: 0
