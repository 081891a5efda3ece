version: 1
description: Twenty days of training on one to eight GPUs.
config: groups.yaml
machines:
  nodes: {initial: 1, boot_time: 2m, allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8}}
workloads:
  - name: jobs
    node_selector: {pool: ci}
    generate:
      rate: 40/h
      until: 20d
      daily: [0.4, 0.3, 1, 1, 0.9, 0.6]
      duration: {lognormal: {median: 15m, p95: 20h}, max: 10d}
      sizes:
        - {weight: 7, cpu: 6, memory: 40Gi, gpu: 1}
        - {weight: 1, cpu: 12, memory: 80Gi, gpu: 2}
        - {weight: 1, cpu: 24, memory: 160Gi, gpu: 4}
        - {weight: 1, cpu: 48, memory: 320Gi, gpu: 8}
