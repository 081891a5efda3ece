version: 1
description: No node is kept for a zone that the maximum puts out of reach.
cluster:
  - kind: PersistentVolume
    metadata: {name: a-db}
    spec:
      nodeAffinity:
        required:
          nodeSelectorTerms:
            - matchExpressions:
                - {key: topology.kubernetes.io/zone, operator: In, values: [x]}
  - {kind: PersistentVolumeClaim, metadata: {name: a-db}}
  - kind: Deployment
    metadata: {name: a-db}
    spec:
      template:
        metadata: {labels: {app: a-db}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
          tolerations: [{key: example.com/dedicated, operator: Exists}]
          volumes: [{name: data, persistentVolumeClaim: {claimName: a-db}}]
config:
  node_groups:
    - cloud_provider_group_name: a
      label_key: pool
      label_value: a
      max_node_age: 20m43s
      max_nodes: 4
      name: a
      policy: packing
machines:
  a:
    allocatable: {cpu: 8, example.com/fuse: 4, memory: 32Gi}
    foreign: 1
    zones: [x, "y"]
seed: 2316
timeline:
  - at: 40m
    config:
      node_groups:
        - cloud_provider_group_name: a
          label_key: pool
          label_value: a
          max_nodes: 4
          name: a
          policy: packing
