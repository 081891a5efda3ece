version: 1
description: What does 70% spot save, once the jobs that it kills have run again?
config: ../data/ci-packing.yaml
machines:
  ci-nodes:
    boot_time: 2m
    price_per_hour: 0.77
    allocatable: {cpu: 16, memory: 64Gi}
    spot: {share: 0, price_per_hour: 0.27}
    disruptions: [{rate: 0.1/h, within: 2m}]
workloads:
  - name: build
    node_selector: {pool: ci}
    generate:
      rate: 200/h
      until: 2d
      daily: [0.05, 0.05, 0.1, 0.6, 1, 0.8, 1, 0.3]
      duration: {lognormal: {median: 8m, p95: 30m}, max: 90m}
      sizes: [{weight: 6, cpu: 1, memory: 2Gi}, {weight: 3, cpu: 4, memory: 12Gi}, {weight: 1, cpu: 8, memory: 32Gi}]
variants:
  70% spot: {machines.ci-nodes.spot.share: 0.7}
