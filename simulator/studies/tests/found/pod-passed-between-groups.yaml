version: 1
description: A pending pod does not go back and forth between two groups with one label.
cluster:
  - kind: Deployment
    metadata: {name: a-cache}
    spec:
      template:
        metadata: {labels: {app: a-cache}}
        spec:
          containers:
            - {image: web, name: main, resources: {requests: {cpu: 3500m}}}
          nodeSelector: {pool: a}
          volumes: [{emptyDir: {}, name: cache}]
  - kind: Deployment
    metadata: {name: b-web}
    spec:
      replicas: 3
      template:
        metadata: {labels: {app: b-web}}
        spec:
          containers:
            - image: slow-to-stop
              name: main
              resources: {requests: {cpu: 500m}}
          nodeSelector: {pool: a}
          terminationGracePeriodSeconds: 200
          tolerations: [{key: example.com/dedicated, operator: Exists}]
  - kind: Deployment
    metadata: {name: b-stuck}
    spec:
      template:
        metadata: {labels: {app: b-stuck}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: "3"}}}]
          nodeSelector: {example.com/missing: "true", pool: a}
          tolerations: [{key: example.com/dedicated, operator: Exists}]
machines:
  a:
    allocatable: {cpu: 4, example.com/fuse: 4, memory: 32Gi}
    foreign: 2
    initial: 5
  b: {allocatable: {cpu: 4, memory: 32Gi}}
seed: 45450
timeline:
  - apply:
      kind: ExtendedDaemonSet
      metadata: {name: agent}
      spec:
        strategy:
          canary:
            autoFail: {canaryTimeout: 20m}
            duration: 4m58s
            noRestartsDuration: 1m
            replicas: 1
          rollingUpdate: {maxUnavailable: 2, slowStartAdditiveIncrease: 3}
        template:
          spec:
            containers:
              - {image: slow, name: main, resources: {requests: {cpu: 100m}}}
            priorityClassName: system-node-critical
            tolerations: [{operator: Exists}]
    at: 11m37s
  - at: 40m
    config:
      node_groups:
        - cloud_provider_group_name: a
          drain_after: 2m54s
          fast_node_removal_rate: 3
          hard_delete_grace_period: 8m4s
          label_key: pool
          label_value: a
          max_nodes: 4
          name: a
          scale_up_cool_down_period: 2m18s
          scale_up_threshold_percent: 100
          soft_delete_grace_period: 39s
          taint_lower_capacity_threshold_percent: 50
          taint_upper_capacity_threshold_percent: 80
        - cloud_provider_group_name: b
          hard_delete_grace_period: 10m25s
          label_key: pool
          label_value: a
          max_nodes: 3
          name: b
          scale_up_cool_down_period: 36s
          scale_up_threshold_percent: 100
          soft_delete_grace_period: 58s
          taint_lower_capacity_threshold_percent: 50
          taint_upper_capacity_threshold_percent: 80
