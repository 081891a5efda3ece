version: 1
description: A taint that only one node has kept does not rule a group out for ever.
cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      template:
        metadata: {labels: {app: a-web}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
          tolerations: [{key: example.com/dedicated, operator: Exists}]
          topologySpreadConstraints:
            - labelSelector: {matchLabels: {app: a-web}}
              maxSkew: 1
              topologyKey: kubernetes.io/hostname
              whenUnsatisfiable: DoNotSchedule
config:
  node_groups:
    - cloud_provider_group_name: a
      hard_delete_grace_period: 8m39s
      label_key: pool
      label_value: a
      max_nodes: 7
      name: a
      scale_up_cool_down_period: 1m4s
      scale_up_threshold_percent: 70
      soft_delete_grace_period: 1m8s
      taint_lower_capacity_threshold_percent: 10
      taint_upper_capacity_threshold_percent: 40
machines:
  a: {allocatable: {cpu: 8, example.com/fuse: 4, memory: 32Gi}}
seed: 38239
timeline:
  - {at: 10m43s, fault: {for: 4m55s, kind: refusing_cloud}}
  - {at: 12m12s, fault: {do: taint, for: 13m11s, kind: node_edit}}
  - {at: 12m30s, notice: {machines: a, within: 30s}}
  - {at: 12m48s, withdraw: {machines: a}}
  - at: 13m13s
    config:
      node_groups:
        - cloud_provider_group_name: a
          label_key: pool
          label_value: a
          max_nodes: 8
          name: a
          policy: packing
