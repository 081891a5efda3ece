version: 1
duration: 20m
config:
  node_groups:
    - {name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: m, max_nodes: 3,
       taint_lower_capacity_threshold_percent: 10, taint_upper_capacity_threshold_percent: 40,
       scale_up_threshold_percent: 70, slow_node_removal_rate: 1, fast_node_removal_rate: 2,
       soft_delete_grace_period: 1m, hard_delete_grace_period: 10m, scale_up_cool_down_period: 2m,
       scale_on_starve: true, max_node_age: 24h, extra_resources: [nvidia.com/gpu],
       unhealthy_node_grace_period: 10m, health_check_newest_nodes_percent: 50}
machines:
  m:
    initial: 1
    boot_time: 1m
    zones: [a, b]
    allocatable: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 2}
    taints: [{key: dedicated, value: ci, effect: NoSchedule}]
    volume_limits: {ebs.csi.aws.com: 4}
cluster:
  - {kind: Namespace, metadata: {name: default, labels: {team: ci}}}
  - {kind: StorageClass, metadata: {name: gp3}, provisioner: ebs.csi.aws.com, volumeBindingMode: WaitForFirstConsumer}
  - {kind: CSIDriver, metadata: {name: ebs.csi.aws.com}, spec: {storageCapacity: true}}
  - {kind: CSIStorageCapacity, metadata: {name: all}, storageClassName: gp3, nodeTopology: {}, capacity: 1Ti}
  - kind: DaemonSet
    metadata: {name: agent}
    spec: {template: {spec: {tolerations: [{operator: Exists}], containers: [{ports: [{hostPort: 9100}]}]}}}
  - kind: Pod
    metadata: {name: by-hand}
    spec: {volumes: [{name: d, awsElasticBlockStore: {volumeID: vol-1}}], resourceClaims: [{name: gpu}]}
workloads:
  - name: build
    node_selector: {pool: ci}
    tolerations: [{key: dedicated, value: ci}]
    template:
      metadata: {labels: {app: build}}
      spec:
        priority: 5
        volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: gp3, resources: {requests: {storage: 1Gi}}}}}}]
        topologySpreadConstraints: [{topologyKey: topology.kubernetes.io/zone, maxSkew: 3, labelSelector: {matchLabels: {app: build}}}]
        affinity:
          podAntiAffinity:
            requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}]
    generate: {bursts: [{jobs: 4}], duration: 5m, cpu: 2, memory: 1Gi, gpu: 1}
