version: 1
description: Under exclude_tainted_node_pods, a node is not tainted if its replica would cause it to be untainted again.
cluster:
  - kind: Deployment
    metadata: {name: b-cache}
    spec:
      template:
        metadata:
          annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
          labels: {app: b-cache}
        spec:
          containers:
            - {image: web, name: main, resources: {requests: {cpu: 3500m}}}
          nodeSelector: {kubernetes.io/arch: amd64, pool: b}
config:
  node_groups:
    - cloud_provider_group_name: b
      exclude_tainted_node_pods: true
      fast_node_removal_rate: 1
      hard_delete_grace_period: 4m1s
      label_key: pool
      label_value: b
      max_nodes: 3
      name: b
      scale_up_cool_down_period: 29s
      scale_up_threshold_percent: 80
      slow_node_removal_rate: 1
      soft_delete_grace_period: 1m16s
      taint_lower_capacity_threshold_percent: 30
      taint_upper_capacity_threshold_percent: 60
machines: {b: {allocatable: {cpu: 4, memory: 32Gi}}}
seed: 6543
