version: 1
description: Headroom in office hours, or all the time?
config: ../data/ci-packing.yaml
machines:
  ci-nodes:
    boot_time: 2m
    price_per_hour: 0.77
    allocatable: {cpu: 16, memory: 64Gi}
workloads:
  - name: build
    node_selector: {pool: ci}
    generate:
      rate: 200/h
      until: 2d
      daily: [0.05, 0.05, 0.1, 0.6, 1, 0.8, 1, 0.3]
      bursts: [{at: 9h, every: 1d, jobs: 30}, {at: 14h, every: 1d, jobs: 30}]
      duration: {lognormal: {median: 8m, p95: 30m}, max: 90m}
      sizes: [{weight: 6, cpu: 1, memory: 2Gi}, {weight: 3, cpu: 4, memory: 12Gi}, {weight: 1, cpu: 8, memory: 32Gi}]
variants:
  constant headroom:
    config.node_groups.ci.headroom: {pods: 2, requests: {cpu: 16}}
  office hours:
    config.node_groups.ci.schedules:
      - {name: office, cron: "45 8 * * MON-FRI", for: 12h, headroom: {pods: 2, requests: {cpu: 16}}}
