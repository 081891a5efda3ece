version: 1
description: A group under its minimum and at its maximum removes its forced nodes.
machines: {a: {allocatable: {cpu: 4, memory: 32Gi}}}
seed: 14994
timeline:
  - at: 25m23s
    config:
      node_groups:
        - cloud_provider_group_name: a
          hard_delete_grace_period: 5m17s
          label_key: pool
          label_value: a
          max_nodes: 3
          min_nodes: 2
          name: a
          scale_up_cool_down_period: 1m18s
          scale_up_threshold_percent: 80
          soft_delete_grace_period: 10s
          taint_lower_capacity_threshold_percent: 30
          taint_upper_capacity_threshold_percent: 60
  - {at: 36m37s, fault: {do: force, kind: node_edit}}
  - {at: 37m36s, fault: {do: force, kind: node_edit}}
