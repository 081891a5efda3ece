version: 1
description: Which limit comes first with twice the jobs?
config: ../data/ci-packing.yaml
machines:
  ci-nodes:
    boot_time: 2m
    price_per_hour: 0.77
    allocatable: {cpu: 16, memory: 64Gi}
    max_size: 13
    quota: 14
workloads:
  - name: build
    node_selector: {pool: ci}
    generate:
      rate: 230/h
      until: 1d
      daily: [0.05, 0.05, 0.1, 0.6, 1, 0.8, 1, 0.3]
      duration: {lognormal: {median: 8m, p95: 30m}, max: 90m}
      sizes: [{weight: 6, cpu: 1, memory: 2Gi}, {weight: 3, cpu: 4, memory: 12Gi}, {weight: 1, cpu: 8, memory: 32Gi}]
variants:
  twice: {workloads.build.scale: 2}
  twice, max 40: {workloads.build.scale: 2, machines.ci-nodes.max_size: 40}
  twice, max and quota 40: {workloads.build.scale: 2, machines.ci-nodes.max_size: 40, machines.ci-nodes.quota: 40}
