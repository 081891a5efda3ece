version: 1
description: A forced drain ends when a new config postpones the hard deadline.
cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      template:
        metadata: {labels: {app: a-web}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
  - kind: PodDisruptionBudget
    metadata: {name: a-web}
    spec: {maxUnavailable: 0, selector: {}}
machines: {a: {allocatable: {cpu: 8, memory: 32Gi}, initial: 2}}
seed: 4096
timeline:
  - at: 10m13s
    config:
      node_groups:
        - cloud_provider_group_name: a
          fast_node_removal_rate: 1
          hard_delete_grace_period: 5m9s
          label_key: pool
          label_value: a
          max_nodes: 7
          name: a
          scale_up_cool_down_period: 1m58s
          scale_up_threshold_percent: 100
          soft_delete_grace_period: 1m16s
          taint_lower_capacity_threshold_percent: 50
          taint_upper_capacity_threshold_percent: 80
  - at: 19m30s
    config:
      node_groups:
        - cloud_provider_group_name: a
          hard_delete_grace_period: 11m8s
          label_key: pool
          label_value: a
          max_nodes: 8
          name: a
          scale_up_cool_down_period: 1m7s
          scale_up_threshold_percent: 70
          soft_delete_grace_period: 11s
          taint_lower_capacity_threshold_percent: 10
          taint_upper_capacity_threshold_percent: 40
