version: 1
description: Alibaba 2023, with GPUs.
config:
  node_groups:
    - {name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci, max_nodes: 20000,
       policy: packing, instance_types: [c6a.*, m6a.*, r6a.*, g5.*, g6.*, p4d.*, p5.*]}
karpenter: {ci: {expireAfter: Never}}
machines: {ci: {boot_time: 2m}}
cluster: [daemon.yaml]
workloads:
  - name: jobs
    template: job.yaml
    trace: openb_pod_list_default.csv
    columns:
      submit: creation_time
      start: {column: scheduled_time, empty: skip}
      end: deletion_time
      cpu: {column: cpu_milli, unit: millicores}
      memory: {column: memory_mib, unit: MiB}
      gpu: num_gpu
