version: 1
description: Alibaba's GPU cluster of 2023.
config: groups.yaml
machines:
  nodes: {initial: 1, boot_time: 2m, allocatable: {cpu: 128, memory: 768Gi, nvidia.com/gpu: 8}}
workloads:
  - name: jobs
    node_selector: {pool: ci}
    trace: openb_pod_list_default.csv
    columns:
      submit: creation_time
      start: {column: scheduled_time, empty: skip}
      end: deletion_time
      cpu: {column: cpu_milli, unit: millicores}
      memory: {column: memory_mib, unit: MiB}
      gpu: num_gpu
