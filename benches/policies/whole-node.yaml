version: 1
description: A week of short jobs that each take a whole node.
config: groups.yaml
machines:
  nodes: {initial: 1, boot_time: 2m, allocatable: {cpu: 16, memory: 64Gi}}
workloads:
  - name: jobs
    node_selector: {pool: ci}
    generate:
      rate: 200/h
      until: 7d
      daily: [0.05, 0.02, 0.02, 0.1, 0.6, 1, 0.8, 1, 0.9, 0.4, 0.15, 0.1]
      duration: {lognormal: {median: 4m, p95: 40m}, max: 4h}
      cpu: 16
      memory: 32Gi
