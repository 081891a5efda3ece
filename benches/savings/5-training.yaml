version: 1
description: GPU training.
config:
  node_groups:
    - {name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci, max_nodes: 20000,
       policy: packing, instance_types: [g5.*, g6.*, p4d.*]}
karpenter: {ci: {expireAfter: Never}}
machines: {ci: {boot_time: 2m}}
cluster: [daemon.yaml]
workloads:
  - name: jobs
    template: job.yaml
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
