version: 1
description: A replica that is slow to stop is not demand beside its replacement.
cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      replicas: 3
      template:
        metadata: {labels: {app: a-web}}
        spec:
          containers:
            - image: slow-to-stop
              name: main
              resources: {requests: {cpu: 500m, example.com/fuse: 1}}
          nodeSelector: {pool: a}
          terminationGracePeriodSeconds: 200
          tolerations: [{key: atlassian.com/escalator, operator: Exists}]
config:
  node_groups:
    - cloud_provider_group_name: a
      fast_node_removal_rate: 2
      hard_delete_grace_period: 12m17s
      label_key: pool
      label_value: a
      max_nodes: 4
      name: a
      scale_up_cool_down_period: 56s
      scale_up_threshold_percent: 70
      slow_node_removal_rate: 1
      soft_delete_grace_period: 1m22s
      taint_lower_capacity_threshold_percent: 10
      taint_upper_capacity_threshold_percent: 40
images: {slow-to-stop: {stop_time: 4m44s}}
machines:
  a: {allocatable: {cpu: 4, example.com/fuse: 4, memory: 32Gi}}
seed: 2660
workloads:
  - generate:
      bursts: [{jobs: 2}]
      cpu: {choice: [1]}
      duration: {uniform: [20s, 17m42s]}
    name: a-job
    template: {metadata: {}, spec: {nodeSelector: {pool: a}}}
