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
                  topologyKey: kubernetes.io/hostname
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {kubernetes.io/arch: amd64, pool: a}
          tolerations: [{key: example.com/dedicated, operator: Exists}]
  - kind: ExtendedDaemonSet
    metadata:
      annotations: {ebbtide.io/csi-driver: disk.example.com}
      name: agent
    spec:
      strategy:
        canary:
          autoFail: {canaryTimeout: 20m}
          duration: 2m11s
          noRestartsDuration: 1m
          replicas: 1
        rollingUpdate: {maxUnavailable: 2, slowStartAdditiveIncrease: 3}
      template:
        spec:
          containers: [{image: v1, name: main, resources: {requests: {cpu: 100m}}}]
          priorityClassName: system-node-critical
          tolerations: [{key: example.com/dedicated, operator: Exists}]
config:
  node_groups:
    - cloud_provider_group_name: a
      hard_delete_grace_period: 3m36s
      label_key: pool
      label_value: a
      max_nodes: 3
      name: a
      scale_up_cool_down_period: 2m3s
      scale_up_threshold_percent: 100
      soft_delete_grace_period: 47s
      taint_lower_capacity_threshold_percent: 50
      taint_upper_capacity_threshold_percent: 80
description: A starved pod gets a new node while the only node that it fits is interrupted.
images: {unready: {never_ready: true}}
machines: {a: {allocatable: {cpu: 4, memory: 32Gi}}}
seed: 74957
timeline:
  - apply:
      kind: ExtendedDaemonSet
      metadata:
        annotations: {ebbtide.io/csi-driver: disk.example.com}
        name: agent
      spec:
        strategy:
          canary:
            autoFail: {canaryTimeout: 20m}
            duration: 2m11s
            noRestartsDuration: 1m
            replicas: 1
          rollingUpdate: {maxUnavailable: 2, slowStartAdditiveIncrease: 3}
        template:
          spec:
            containers:
              - image: unready
                name: main
                resources: {requests: {cpu: 100m}}
            priorityClassName: system-node-critical
            tolerations: [{key: example.com/dedicated, operator: Exists}]
    at: 17m
  - at: 22m47s
    config:
      node_groups:
        - cloud_provider_group_name: a
          fast_node_removal_rate: 4
          hard_delete_grace_period: 3m21s
          label_key: pool
          label_value: a
          max_nodes: 3
          name: a
          scale_on_starve: true
          scale_up_cool_down_period: 2m42s
          scale_up_threshold_percent: 100
          soft_delete_grace_period: 39s
          taint_lower_capacity_threshold_percent: 50
          taint_upper_capacity_threshold_percent: 80
      scan_interval: 20s
  - {at: 23m21s, notice: {kind: loss, machines: a}}
  - at: 32m
    notice:
      downtime: 4m13s
      kind: maintenance
      machines: a
      within: 120s
version: 1
