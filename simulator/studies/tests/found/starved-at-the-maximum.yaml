version: 1
description: Thresholds give up on a starved pod that growing to the maximum did not help.
cluster:
  - kind: StatefulSet
    metadata: {name: a-web}
    spec:
      replicas: 3
      template:
        metadata: {labels: {app: a-web}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
          topologySpreadConstraints:
            - labelSelector: {matchLabels: {app: a-web}}
              maxSkew: 1
              topologyKey: kubernetes.io/hostname
              whenUnsatisfiable: DoNotSchedule
      volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: disk}}]
  - kind: StorageClass
    metadata: {name: disk}
    provisioner: disk.example.com
    volumeBindingMode: WaitForFirstConsumer
machines: {a: {allocatable: {cpu: 8, memory: 32Gi}, zones: [x, "y"]}}
seed: 681
timeline:
  - at: 20m55s
    config:
      node_groups:
        - cloud_provider_group_name: a
          fast_node_removal_rate: 2
          hard_delete_grace_period: 8m1s
          label_key: pool
          label_value: a
          max_nodes: 4
          name: a
          scale_on_starve: true
          scale_up_cool_down_period: 1m13s
          scale_up_threshold_percent: 70
          slow_node_removal_rate: 1
          soft_delete_grace_period: 24s
          taint_lower_capacity_threshold_percent: 10
          taint_upper_capacity_threshold_percent: 40
  - {at: 32m42s, notice: {kind: loss, machines: a}}
workloads:
  - generate:
      bursts: [{jobs: 4}]
      cpu: {choice: [3]}
      duration: {uniform: [20s, 14m3s]}
    name: a-job
    template:
      metadata:
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
      spec: {nodeSelector: {pool: a}}
