version: 1
description: CI week.
config:
  node_groups:
    - {name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci, max_nodes: 20000,
       policy: packing, instance_types: [c6a.*, m6a.*, r6a.*]}
karpenter: {ci: {expireAfter: Never}}
machines: {ci: {boot_time: 90s}}
cluster: [daemon.yaml]
workloads:
  - name: jobs
    template: job.yaml
    generate:
      rate: 600/h
      until: 7d
      daily: [0.05, 0.02, 0.02, 0.1, 0.6, 1, 0.8, 1, 0.9, 0.4, 0.15, 0.1]
      weekly: [1, 1, 1, 1, 1, 0.2, 0.2]
      duration: {lognormal: {median: 6m, p95: 25m}, max: 90m}
      sizes:
        - {weight: 6, cpu: 1, memory: 2Gi}
        - {weight: 3, cpu: 4, memory: 12Gi}
        - {weight: 1, cpu: 8, memory: 32Gi}
  - name: nightly
    template: job.yaml
    generate:
      bursts: [{at: 2h, every: 1d, jobs: 60, over: 1m}]
      until: 7d
      duration: {uniform: [20m, 50m]}
      cpu: 4
      memory: 8Gi
