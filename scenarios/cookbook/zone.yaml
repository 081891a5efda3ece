version: 1
description: What does the loss of a zone at the peak do?
config: ../data/ci-packing.yaml
machines:
  ci-nodes:
    boot_time: 2m
    price_per_hour: 0.77
    allocatable: {cpu: 16, memory: 64Gi}
    zones: [a, b, c]
workloads:
  - name: build
    node_selector: {pool: ci}
    generate:
      rate: 200/h
      until: 1d
      daily: [0.05, 0.05, 0.1, 0.6, 1, 0.8, 1, 0.3]
      duration: {lognormal: {median: 8m, p95: 30m}, max: 90m}
      sizes: [{weight: 6, cpu: 1, memory: 2Gi}, {weight: 3, cpu: 4, memory: 12Gi}, {weight: 1, cpu: 8, memory: 32Gi}]
variants:
  zone lost: {timeline: [{at: 13h, outage: {zone: a, for: 2h}}]}
