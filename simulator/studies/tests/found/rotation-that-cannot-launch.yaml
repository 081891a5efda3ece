version: 1
description: No capacity is kept for a rotation that the minimum and the maximum rule out.
cluster:
  - kind: Deployment
    metadata: {name: b-web}
    spec:
      replicas: 2
      template:
        metadata: {labels: {app: b-web}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
          topologySpreadConstraints:
            - labelSelector: {matchLabels: {app: b-web}}
              maxSkew: 1
              nodeTaintsPolicy: Honor
              topologyKey: kubernetes.io/hostname
              whenUnsatisfiable: DoNotSchedule
  - kind: PodDisruptionBudget
    metadata: {name: b-web}
    spec: {maxUnavailable: 0, selector: {}}
machines:
  a: {allocatable: {cpu: 4, memory: 32Gi}, foreign: 4, initial: 2}
  b: {allocatable: {cpu: 8, memory: 32Gi}}
seed: 9459
timeline:
  - at: 18m43s
    config:
      node_groups:
        - cloud_provider_group_name: a
          label_key: pool
          label_value: a
          max_node_age: 35m47s
          max_nodes: 6
          min_nodes: 1
          name: a
          policy: packing
        - cloud_provider_group_name: b
          label_key: pool
          label_value: a
          max_nodes: 7
          name: b
          policy: packing
  - {at: 40m, withdraw: {machines: a}}
