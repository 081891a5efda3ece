version: 1
description: A CSI driver of a dropped canary is replaced on a node that has been tainted for forced removal.
cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      replicas: 3
      template:
        metadata: {labels: {app: a-web}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
  - kind: PodDisruptionBudget
    metadata: {name: a-web}
    spec: {maxUnavailable: 0, selector: {matchLabels: {app: a-web}}}
  - kind: StorageClass
    metadata: {name: disk}
    provisioner: disk.example.com
    volumeBindingMode: WaitForFirstConsumer
  - kind: ExtendedDaemonSet
    metadata:
      annotations: {ebbtide.io/csi-driver: disk.example.com}
      name: agent
    spec:
      strategy:
        canary:
          autoFail: {canaryTimeout: 20m}
          duration: 3m50s
          noRestartsDuration: 1m
          replicas: 2
        rollingUpdate: {maxUnavailable: 2, slowStartAdditiveIncrease: 3}
      template:
        spec:
          containers: [{image: v1, name: main, resources: {requests: {cpu: 100m}}}]
          priorityClassName: system-node-critical
config:
  node_groups:
    - cloud_provider_group_name: a
      headroom: {percent: 30}
      label_key: pool
      label_value: a
      max_nodes: 7
      min_nodes: 1
      name: a
      policy: packing
      remove_empty_after: 2m27s
  packing: {patience: 0s}
  removal: {max_parallel_drains: 1, retry_after: 30s}
  scan_interval: 20s
controller: {action_lag: 0s, watch_lag: 3s}
duration: 40m
images: {crashing: {crash_after: 5s}, unready: {never_ready: true}}
kubelet: {start_time: 9s, stop_time: 27s}
machines:
  a:
    allocatable: {cpu: 4, memory: 32Gi}
    boot_time: {uniform: [10s, 1m28s]}
    driver_delay: 1s
    initial: 5
    taints: [{effect: NoSchedule, key: ebbtide.io/starting}]
    volume_limits: {disk.example.com: 8}
seed: 34831
storage: {attach_time: 10s, detach_time: 0s}
timeline:
  - at: 3m36s
    fault: {backwards: false, by: 1h17m2s, for: 14m58s, kind: clock_jump}
  - at: 4m53s
    fault: {for: 21s, journal: false, kind: controller_crash}
  - {at: 6m54s, fault: {for: 1m25s, kind: repeated_events}}
  - at: 14m58s
    notice: {downtime: 1m12s, kind: maintenance, machines: a, within: 30s}
  - {at: 15m, fault: {for: 1s, journal: true, kind: agent_crash}}
  - {at: 16m1s, fault: {for: 7m44s, kind: repeated_events}}
  - at: 17m33s
    fault: {for: 1s, journal: false, kind: controller_crash}
  - apply:
      kind: ExtendedDaemonSet
      metadata:
        annotations: {ebbtide.io/csi-driver: disk.example.com}
        name: agent
      spec:
        strategy:
          canary:
            autoFail: {canaryTimeout: 20m}
            duration: 3m50s
            noRestartsDuration: 1m
            replicas: 2
          rollingUpdate: {maxUnavailable: 2, slowStartAdditiveIncrease: 3}
        template:
          spec:
            containers:
              - image: unready
                name: main
                resources: {requests: {cpu: 100m}}
            priorityClassName: system-node-critical
    at: 18m6s
  - {at: 21m44s, fault: {do: force, for: 11m34s, kind: node_edit}}
  - {at: 22m22s, fault: {do: untaint, for: 22s, kind: node_edit}}
  - at: 24m58s
    fault: {backwards: false, by: 49m1s, for: 19m18s, kind: clock_jump}
  - at: 25m16s
    fault: {for: 3s, journal: true, kind: controller_crash}
  - at: 25m51s
    fault: {backwards: false, by: 1h18m41s, for: 1m38s, kind: clock_jump}
  - at: 26m27s
    fault: {for: 9m23s, kind: failed_actions, share: 0.3}
  - apply:
      kind: ExtendedDaemonSet
      metadata:
        annotations: {ebbtide.io/csi-driver: disk.example.com}
        name: agent
      spec:
        strategy:
          canary:
            autoFail: {canaryTimeout: 20m}
            duration: 3m50s
            noRestartsDuration: 1m
            replicas: 2
          rollingUpdate: {maxUnavailable: 2, slowStartAdditiveIncrease: 3}
        template:
          spec:
            containers:
              - image: crashing
                name: main
                resources: {requests: {cpu: 100m}}
            priorityClassName: system-node-critical
    at: 26m32s
  - at: 28m17s
    fault: {for: 7m20s, kind: failed_actions, share: 0.3}
  - {at: 33m56s, fault: {do: close, for: 14m22s, kind: node_edit}}
  - {at: 37m2s, fault: {for: 7m8s, kind: repeated_events}}
workloads:
  - generate:
      bursts:
        - {at: 20m52s, jobs: 9, over: 1m3s}
        - {at: 11m1s, jobs: 7, over: 1m41s}
      cpu: {choice: [500m, 1, 3]}
      duration: {uniform: [20s, 15m50s]}
      memory: 1Gi
    name: a-job
    node_selector: {pool: a}
    template:
      metadata:
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
      spec:
        volumes:
          - ephemeral: {volumeClaimTemplate: {spec: {storageClassName: disk}}}
            name: scratch
