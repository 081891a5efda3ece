version: 1
description: Long jobs among short ones.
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
      rate: 200/h
      until: 7d
      daily: [0.05, 0.02, 0.02, 0.1, 0.6, 1, 0.8, 1, 0.9, 0.4, 0.15, 0.1]
      duration: {lognormal: {median: 3m, p95: 8m}, max: 1h}
      cpu: 2
      memory: 4Gi
  - name: long
    template: job.yaml
    generate:
      rate: 6/h
      until: 7d
      daily: [0.05, 0.02, 0.02, 0.1, 0.6, 1, 0.8, 1, 0.9, 0.4, 0.15, 0.1]
      duration: {lognormal: {median: 5h, p95: 12h}, max: 1d}
      cpu: 3
      memory: 10Gi
