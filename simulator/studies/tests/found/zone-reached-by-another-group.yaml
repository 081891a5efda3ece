version: 1
description: No node is kept for a zone once the pod is scheduled.
cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      template:
        metadata: {labels: {app: a-web}}
        spec:
          containers:
            - image: slow-to-stop
              name: main
              resources: {requests: {cpu: 500m}}
          nodeSelector: {kubernetes.io/arch: amd64, pool: a}
          terminationGracePeriodSeconds: 900
          topologySpreadConstraints:
            - labelSelector: {matchLabels: {app: a-web}}
              maxSkew: 1
              topologyKey: kubernetes.io/hostname
              whenUnsatisfiable: DoNotSchedule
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
          volumes: [{name: data, persistentVolumeClaim: {claimName: a-db}}]
  - kind: ExtendedDaemonSet
    metadata: {name: agent}
    spec:
      strategy:
        canary:
          autoFail: {canaryTimeout: 20m}
          duration: 2m50s
          noRestartsDuration: 1m
          replicas: 1
        rollingUpdate: {maxUnavailable: 1, slowStartAdditiveIncrease: 3}
      template:
        spec:
          containers: [{image: v1, name: main, resources: {requests: {cpu: 100m}}}]
          priorityClassName: system-node-critical
          tolerations: [{key: example.com/dedicated, operator: Exists}]
config:
  node_groups:
    - cloud_provider_group_name: a
      label_key: pool
      label_value: a
      max_nodes: 5
      name: a
      policy: packing
    - cloud_provider_group_name: b
      label_key: pool
      label_value: a
      max_node_age: 36m26s
      max_nodes: 7
      min_nodes: 2
      name: b
      policy: packing
      remove_empty_after: 3m17s
  removal: {retry_after: 30s}
controller: {action_lag: 1s}
images: {unready: {never_ready: true}}
machines:
  a:
    allocatable: {cpu: 8, example.com/fuse: 4, memory: 32Gi}
    boot_time: {uniform: [10s, 1m40s]}
    zones: [x, "y"]
  b:
    allocatable: {cpu: 4, memory: 32Gi}
    boot_time: {uniform: [10s, 2m14s]}
    foreign: 1
    zones: [x, "y"]
seed: 13539
timeline:
  - {at: 5m52s, fault: {for: 6m30s, kind: controller_crash}}
  - {at: 24m7s, fault: {for: 3m57s, kind: refusing_cloud}}
  - apply:
      kind: ExtendedDaemonSet
      metadata: {name: agent}
      spec:
        strategy:
          canary:
            autoFail: {canaryTimeout: 20m}
            duration: 2m50s
            noRestartsDuration: 1m
            replicas: 1
          rollingUpdate: {maxUnavailable: 1, slowStartAdditiveIncrease: 3}
        template:
          spec:
            containers:
              - image: unready
                name: main
                resources: {requests: {cpu: 100m}}
            priorityClassName: system-node-critical
            tolerations: [{key: example.com/dedicated, operator: Exists}]
    at: 28m16s
  - at: 35m35s
    fault: {for: 6m30s, kind: unanswered_actions, share: 0.3}
  - {at: 35m35s, notice: {kind: loss, machines: b}}
  - at: 36m29s
    fault: {for: 4m32s, journal: false, kind: controller_crash}
  - at: 39m44s
    fault: {for: 9m16s, kind: failed_actions, share: 0.3}
workloads:
  - generate:
      bursts: [{at: 11m26s, jobs: 8, over: 1m39s}]
      cpu: {choice: [500m, 1, 3]}
      duration: {uniform: [20s, 17m17s]}
    name: a-job
  - generate:
      bursts:
        - {at: 11m37s, jobs: 4, over: 51s}
        - {at: 29m14s, jobs: 3, over: 11s}
      cpu: {choice: [500m, 3]}
      duration: {uniform: [20s, 9m15s]}
    name: b-job
