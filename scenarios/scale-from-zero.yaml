version: 1
description: >
  Occasional training jobs on two pools that are empty in between. The GPU pool's thresholds count
  GPUs. One job asks for more GPUs than a machine has; it keeps the pool up until it is given up on.
config:
  node_groups:
    - &pool
      name: gpu
      label_key: pool
      label_value: gpu
      cloud_provider_group_name: gpu-nodes
      min_nodes: 0
      max_nodes: 6
      extra_resources: [nvidia.com/gpu]
      taint_lower_capacity_threshold_percent: 10
      taint_upper_capacity_threshold_percent: 60
      scale_up_threshold_percent: 100
      slow_node_removal_rate: 1
      fast_node_removal_rate: 3
      scale_up_cool_down_period: 5m
      soft_delete_grace_period: 5m
      hard_delete_grace_period: 4000h
      scale_on_starve: true
    - <<: *pool
      name: cpu
      label_value: cpu
      cloud_provider_group_name: cpu-nodes
      extra_resources: []
machines:
  gpu-nodes:
    boot_time: 4m
    price_per_hour: 5.67
    allocatable: {cpu: 48, memory: 384Gi, nvidia.com/gpu: 4}
    taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
  cpu-nodes:
    boot_time: 90s
    price_per_hour: 0.38
    allocatable: {cpu: 8, memory: 32Gi}
kubelet: {pull_time: 45s}
workloads:
  - name: ml
    trace: data/training-jobs.csv
    tolerations: [{key: nvidia.com/gpu, operator: Exists}]
    columns:
      submit: Submitted
      end: Finished
      gpu: GPUs
      cpu: {column: Cores, unit: cores}
      memory: {column: Memory (GiB), unit: GiB}
      node_selector: {column: Queue, values: {train: {pool: gpu}, prepare: {pool: cpu}}}
expect:
  jobs.completed: 9
  jobs.unschedulable: 1
