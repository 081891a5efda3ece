version: 1
description: CI in bursts.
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
      rate: 30/h
      until: 7d
      daily: [0.05, 0.02, 0.02, 0.1, 0.6, 1, 0.8, 1, 0.9, 0.4, 0.15, 0.1]
      bursts: [{at: 2h, every: 1d, jobs: 120, over: 1m}, {at: 10m, every: 47m, jobs: 25, over: 30s}]
      duration: {lognormal: {median: 3m, p95: 12m}, max: 1h}
      cpu: {choice: [500m, 1, 2, 4]}
      memory: {choice: [1Gi, 4Gi, 8Gi]}
