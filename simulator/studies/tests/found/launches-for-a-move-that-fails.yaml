version: 1
description: Launches for the pods of one node come to an end.
cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      replicas: 3
      template:
        metadata: {labels: {app: a-web}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {kubernetes.io/arch: amd64, pool: a}
          tolerations: [{key: atlassian.com/escalator, operator: Exists}]
          topologySpreadConstraints:
            - labelSelector: {matchLabels: {app: a-web}}
              maxSkew: 1
              topologyKey: topology.kubernetes.io/zone
              whenUnsatisfiable: DoNotSchedule
config:
  node_groups:
    - cloud_provider_group_name: a
      hard_delete_grace_period: 13m36s
      label_key: pool
      label_value: a
      max_nodes: 4
      min_nodes: 2
      name: a
      scale_up_cool_down_period: 1m24s
      scale_up_threshold_percent: 80
      soft_delete_grace_period: 1m15s
      taint_lower_capacity_threshold_percent: 30
      taint_upper_capacity_threshold_percent: 60
machines:
  a:
    allocatable: {cpu: 4, memory: 32Gi}
    boot_time: {uniform: [10s, 1m19s]}
    zones: [x, "y", z]
seed: 49497
timeline:
  - at: 16m51s
    config:
      node_groups:
        - cloud_provider_group_name: a
          label_key: pool
          label_value: a
          max_node_age: 25m58s
          max_nodes: 4
          name: a
          policy: packing
  - at: 40m
    config:
      node_groups:
        - cloud_provider_group_name: a
          label_key: pool
          label_value: a
          max_nodes: 4
          name: a
          policy: packing
