node_groups:
  - name: ci
    label_key: pool
    label_value: ci
    cloud_provider_group_name: nodes
    max_nodes: 5000
    taint_lower_capacity_threshold_percent: 10
    taint_upper_capacity_threshold_percent: 40
    scale_up_threshold_percent: 70
    slow_node_removal_rate: 2
    fast_node_removal_rate: 5
    scale_up_cool_down_period: 2m
    soft_delete_grace_period: 1m
    hard_delete_grace_period: 4000h
    scale_on_starve: true
    extra_resources: [nvidia.com/gpu]
