version: 1
description: A rollout on a group that packs, with a schedule and a stock-out.
duration: 6m
config:
  node_groups:
    - name: ci
      label_key: pool
      label_value: ci
      cloud_provider_group_name: m
      max_nodes: 5
      policy: packing
      headroom: {pods: 1, requests: {cpu: 1}}
      schedules: [{name: early, cron: "2 0 * * *", for: 2m, min_nodes: 3}]
machines:
  m: {initial: 2, boot_time: 30s, price_per_hour: 0.5, allocatable: {cpu: 4, memory: 8Gi}}
cluster: [../../../../scenarios/data/agent-v1.yaml]
workloads:
  - {name: build, generate: {bursts: [{at: 4m, jobs: 4}], duration: 1m, cpu: 3}}
timeline:
  - {at: 1m, apply: ../../../../scenarios/data/agent-v3.yaml}
  - {at: 4m, stock_out: {machines: m, for: 1m}}
