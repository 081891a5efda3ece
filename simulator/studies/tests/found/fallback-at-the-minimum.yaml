version: 1
description: A fallback node that cannot be replaced counts toward the minimum.
cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      replicas: 4
      template:
        metadata: {labels: {app: a-web}}
        spec:
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - labelSelector: {matchLabels: {app: a-web}}
                  topologyKey: kubernetes.io/hostname
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
          tolerations: [{key: example.com/dedicated, operator: Exists}]
config:
  node_groups:
    - cloud_provider_group_name: a
      label_key: pool
      label_value: a
      max_nodes: 3
      name: a
      policy: packing
    - cloud_provider_group_name: b
      label_key: pool
      label_value: a
      max_node_age: 16m8s
      max_nodes: 6
      name: b
      policy: packing
machines:
  a: {allocatable: {cpu: 4, memory: 32Gi}}
  b:
    allocatable: {cpu: 8, example.com/fuse: 4, memory: 32Gi}
    initial: 2
seed: 37295
timeline:
  - {at: 16m10s, fault: {for: 9m59s, kind: failed_actions}}
  - {at: 29m52s, notice: {machines: b, within: 30s}}
  - at: 40m
    config:
      node_groups:
        - cloud_provider_group_name: a
          label_key: pool
          label_value: a
          max_nodes: 3
          name: a
          policy: packing
        - cloud_provider_group_name: b
          label_key: pool
          label_value: a
          max_nodes: 6
          min_nodes: 1
          name: b
          policy: packing
