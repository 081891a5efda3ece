version: 1
description: A group does not taint the node that a replica of another group is to move to.
cluster:
  - kind: Deployment
    metadata: {name: b-web}
    spec:
      replicas: 2
      template:
        metadata: {labels: {app: b-web}}
        spec:
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - labelSelector: {matchLabels: {app: b-web}}
                  topologyKey: kubernetes.io/hostname
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
          tolerations: [{key: example.com/dedicated, operator: Exists}]
machines:
  a: {allocatable: {cpu: 8, memory: 32Gi}, initial: 2}
  b: {allocatable: {cpu: 4, memory: 32Gi}, initial: 1}
seed: 2899
timeline:
  - at: 40m
    config:
      node_groups:
        - cloud_provider_group_name: a
          fast_node_removal_rate: 1
          hard_delete_grace_period: 8m43s
          label_key: pool
          label_value: a
          max_nodes: 7
          name: a
          scale_up_cool_down_period: 34s
          scale_up_threshold_percent: 80
          soft_delete_grace_period: 1m15s
          taint_lower_capacity_threshold_percent: 30
          taint_upper_capacity_threshold_percent: 60
        - cloud_provider_group_name: b
          fast_node_removal_rate: 1
          hard_delete_grace_period: 4m
          label_key: pool
          label_value: a
          max_nodes: 5
          name: b
          scale_on_starve: true
          scale_up_cool_down_period: 2m27s
          scale_up_threshold_percent: 70
          soft_delete_grace_period: 17s
          taint_lower_capacity_threshold_percent: 10
          taint_upper_capacity_threshold_percent: 40
