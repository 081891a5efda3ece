version: 1
description: How many 8-GPU nodes are worth a commitment at 60% of the price?
duration: 16d
config:
  scan_interval: 5m
  node_groups:
    - {name: gpu, label_key: pool, label_value: gpu, cloud_provider_group_name: gpu, max_nodes: 60, policy: packing}
machines:
  gpu:
    boot_time: 5m
    price_per_hour: 30
    committed: {nodes: 0, price_per_hour: 18}
    allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8}
workloads:
  - name: training
    node_selector: {pool: gpu}
    generate:
      rate: 8/h
      daily: [0.2, 1, 1, 0.4]
      duration: {lognormal: {median: 2h, p95: 10h}, max: 1d}
      sizes: [{weight: 5, cpu: 8, memory: 64Gi, gpu: 1}, {weight: 2, cpu: 32, memory: 256Gi, gpu: 4}, {weight: 1, cpu: 64, memory: 512Gi, gpu: 8}]
expect:
  wait_seconds.p95: {max: 10m}
search:
  machines.gpu.committed.nodes: 0..12:2
