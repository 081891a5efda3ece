version: 1
description: A forced drain ends when its group changes to packing.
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
config:
  node_groups:
    - cloud_provider_group_name: a
      fast_node_removal_rate: 1
      hard_delete_grace_period: 4m44s
      label_key: pool
      label_value: a
      max_nodes: 6
      name: a
      scale_up_cool_down_period: 41s
      scale_up_threshold_percent: 80
      soft_delete_grace_period: 1m1s
      taint_lower_capacity_threshold_percent: 30
      taint_upper_capacity_threshold_percent: 60
machines: {a: {allocatable: {cpu: 8, memory: 32Gi}, initial: 2}}
seed: 5196
timeline:
  - at: 8m51s
    config:
      node_groups:
        - cloud_provider_group_name: a
          label_key: pool
          label_value: a
          max_nodes: 3
          name: a
          policy: packing
