version: 1
description: Alibaba's GPU cluster of 2023, by CPU and memory only.
config: groups.yaml
machines:
  nodes: {initial: 1, boot_time: 2m, allocatable: {cpu: 128, memory: 768Gi}}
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
      gpu: {value: 0}
expect: {wait_seconds.mean: {max: 30s}, jobs.killed: 0}
search:
  config.node_groups.ci.policy: [threshold, packing]
  config.node_groups.ci.min_nodes: 0..4
  config.node_groups.ci.scale_up_threshold_percent: 70..100:10
  config.node_groups.ci.taint_upper_capacity_threshold_percent: 20..60:10
