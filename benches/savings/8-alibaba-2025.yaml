version: 1
description: Alibaba 2025, CPU and memory of a tenth.
config:
  node_groups:
    - {name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci, max_nodes: 20000,
       policy: packing, instance_types: [c6a.*, m6a.*, r6a.*]}
karpenter: {ci: {expireAfter: Never}}
machines: {ci: {boot_time: 2m}}
cluster: [daemon.yaml]
workloads:
  - name: jobs
    template: job.yaml
    scale: 0.1
    trace: disaggregated_DLRM_trace.csv
    columns:
      submit: {column: creation_time, empty: 0}
      start: {column: scheduled_time, empty: 0}
      end: {column: deletion_time, empty: last}
      cpu: {column: cpu_request, unit: cores}
      memory: {column: memory_request, unit: GiB}
      gpu: {value: 0}
