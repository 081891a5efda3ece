version: 1
description: Alibaba's recommendation-model serving of 2025.
config: groups.yaml
machines:
  nodes: {initial: 1, boot_time: 2m, allocatable: {cpu: 192, memory: 1Ti, nvidia.com/gpu: 8}}
workloads:
  - name: jobs
    node_selector: {pool: ci}
    trace: disaggregated_DLRM_trace.csv
    columns:
      submit: {column: creation_time, empty: 0}
      start: {column: scheduled_time, empty: 0}
      end: {column: deletion_time, empty: last}
      cpu: {column: cpu_request, unit: cores}
      memory: {column: memory_request, unit: GiB}
      gpu: gpu_request
