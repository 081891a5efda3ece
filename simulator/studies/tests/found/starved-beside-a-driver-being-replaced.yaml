cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      replicas: 2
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
  - kind: StorageClass
    metadata: {name: disk}
    provisioner: disk.example.com
  - kind: ExtendedDaemonSet
    metadata:
      annotations: {ebbtide.io/csi-driver: disk.example.com}
      name: agent
    spec:
      strategy:
        canary:
          autoFail: {canaryTimeout: 20m}
          duration: 3m23s
          noRestartsDuration: 1m
          replicas: 2
        rollingUpdate: {maxUnavailable: 1, slowStartAdditiveIncrease: 3}
      template:
        spec:
          containers: [{image: v1, name: main, resources: {requests: {cpu: 100m}}}]
          priorityClassName: system-node-critical
          tolerations: [{operator: Exists}]
description: A starved pod gets a new node while the only node that it fits is having its CSI driver replaced.
images: {unready: {never_ready: true}}
machines: {a: {allocatable: {cpu: 4, memory: 32Gi}}}
seed: 66489
timeline:
  - at: 11m35s
    config:
      node_groups:
        - cloud_provider_group_name: a
          fast_node_removal_rate: 2
          hard_delete_grace_period: 9m12s
          label_key: pool
          label_value: a
          max_nodes: 8
          name: a
          scale_up_cool_down_period: 2m47s
          scale_up_threshold_percent: 100
          soft_delete_grace_period: 31s
          taint_lower_capacity_threshold_percent: 50
          taint_upper_capacity_threshold_percent: 80
  - apply:
      kind: ExtendedDaemonSet
      metadata:
        annotations: {ebbtide.io/csi-driver: disk.example.com}
        name: agent
      spec:
        strategy:
          canary:
            autoFail: {canaryTimeout: 20m}
            duration: 3m23s
            noRestartsDuration: 1m
            replicas: 2
          rollingUpdate: {maxUnavailable: 1, slowStartAdditiveIncrease: 3}
        template:
          spec:
            containers:
              - image: unready
                name: main
                resources: {requests: {cpu: 100m}}
            priorityClassName: system-node-critical
            tolerations: [{operator: Exists}]
    at: 24m59s
  - at: 35m17s
    config:
      node_groups:
        - cloud_provider_group_name: a
          fast_node_removal_rate: 2
          hard_delete_grace_period: 9m57s
          label_key: pool
          label_value: a
          max_nodes: 3
          name: a
          scale_on_starve: true
          scale_up_cool_down_period: 24s
          scale_up_threshold_percent: 70
          slow_node_removal_rate: 1
          soft_delete_grace_period: 1m10s
          taint_lower_capacity_threshold_percent: 10
          taint_upper_capacity_threshold_percent: 40
version: 1
workloads:
  - generate:
      bursts: [{jobs: 6}]
      cpu: {choice: [3]}
      duration: {uniform: [20s, 11m20s]}
    name: a-job
    template:
      metadata: {}
      spec:
        nodeSelector: {pool: a}
        volumes:
          - ephemeral: {volumeClaimTemplate: {spec: {storageClassName: disk}}}
            name: scratch
