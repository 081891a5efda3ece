version: 1
description: >
  A preview environment comes and goes beside steady builds, and halfway the operator lowers the
  pool's maximum while it is under load.
duration: 4h
config: data/ci-groups.yaml
machines:
  ci-nodes:
    initial: 3
    boot_time: 2m
    price_per_hour: 0.77
    allocatable: {cpu: 16, memory: 64Gi}
cluster: [data/node-agent.yaml]
kubelet: {start_time: 2s, stop_time: 10s}
workloads:
  - name: build
    node_selector: {pool: ci}
    generate: {rate: 100/h, duration: {uniform: [5m, 15m]}, cpu: 2, memory: 4Gi}
timeline:
  - {at: 30m, apply: data/shop.yaml}
  - at: 2h
    config:
      node_groups:
        - name: ci
          label_key: pool
          label_value: ci
          cloud_provider_group_name: ci-nodes
          min_nodes: 1
          max_nodes: 3
          taint_lower_capacity_threshold_percent: 10
          taint_upper_capacity_threshold_percent: 40
          scale_up_threshold_percent: 70
          scale_up_cool_down_period: 2m
          soft_delete_grace_period: 1m
          hard_delete_grace_period: 20m
  - {at: 3h, delete: deployment/shop/web}
expect:
  jobs.killed: 0
