version: 1
description: No capacity is kept for some pods of a node whose other pods fit nowhere.
cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      template:
        metadata: {labels: {app: a-web}}
        spec:
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - labelSelector: {matchLabels: {app: a-web}}
                  topologyKey: kubernetes.io/hostname
          containers:
            - image: slow-to-stop
              name: main
              resources: {requests: {cpu: 500m}}
          nodeSelector: {kubernetes.io/arch: amd64, pool: a}
          terminationGracePeriodSeconds: 200
          tolerations: [{key: example.com/dedicated, operator: Exists}]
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
      max_node_age: 27m15s
      max_nodes: 3
      name: a
      policy: packing
machines: {a: {allocatable: {cpu: 4, memory: 32Gi}, zones: [x, "y", z]}}
seed: 4753
timeline:
  - at: 40m
    config:
      node_groups:
        - cloud_provider_group_name: a
          label_key: pool
          label_value: a
          max_nodes: 3
          name: a
          policy: packing
