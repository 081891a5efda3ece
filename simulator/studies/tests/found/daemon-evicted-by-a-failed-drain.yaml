version: 1
description: A tainted node gets its CSI driver back for a pod that tolerates the taint.
cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      replicas: 2
      template:
        metadata: {labels: {app: a-web}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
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
          duration: 4m22s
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
      max_nodes: 4
      name: a
      policy: packing
machines: {a: {allocatable: {cpu: 8, memory: 32Gi}, initial: 2}}
seed: 1046
timeline: [{at: 4m44s, fault: {for: 9m46s, kind: refusing_cloud}}]
workloads:
  - generate:
      bursts: [{at: 14m33s, jobs: 1}]
      duration: {uniform: [20s, 3m6s]}
    name: a-job
    template:
      metadata:
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
      spec:
        nodeSelector: {pool: a}
        tolerations: [{operator: Exists}]
        volumes:
          - ephemeral: {volumeClaimTemplate: {spec: {storageClassName: disk}}}
            name: scratch
