version: 1
description: Short whole-node jobs.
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
      duration: {lognormal: {median: 4m, p95: 40m}, max: 4h}
      cpu: 15
      memory: 24Gi
