version: 1
description: Thresholds give up on the replacements of a starved pod that no launch helped.
cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      replicas: 3
      template:
        metadata: {labels: {app: a-web}}
        spec:
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - labelSelector: {matchLabels: {app: a-web}}
                  topologyKey: topology.kubernetes.io/zone
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
machines:
  a:
    allocatable: {cpu: 8, memory: 32Gi}
    foreign: 5
    initial: 1
    zones: [x, "y", z]
  b: {allocatable: {cpu: 4, memory: 32Gi}}
seed: 97321
timeline:
  - at: 40m
    config:
      node_groups:
        - cloud_provider_group_name: a
          fast_node_removal_rate: 2
          hard_delete_grace_period: 11m29s
          label_key: pool
          label_value: a
          max_nodes: 8
          min_nodes: 2
          name: a
          scale_on_starve: true
          scale_up_cool_down_period: 31s
          scale_up_threshold_percent: 80
          soft_delete_grace_period: 11s
          taint_lower_capacity_threshold_percent: 30
          taint_upper_capacity_threshold_percent: 60
        - cloud_provider_group_name: b
          label_key: pool
          label_value: b
          max_nodes: 3
          min_nodes: 2
          name: b
          policy: packing
