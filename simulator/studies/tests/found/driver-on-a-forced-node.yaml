version: 1
description: A node whose CSI driver was taken away gets one back, though it has been tainted for forced removal since.
cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      template:
        metadata: {labels: {app: a-web}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
  - kind: ExtendedDaemonSet
    metadata:
      annotations: {ebbtide.io/csi-driver: disk.example.com}
      name: agent
    spec:
      strategy:
        canary:
          autoFail: {canaryTimeout: 20m}
          duration: 4m34s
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
      label_key: pool
      label_value: a
      max_nodes: 3
      name: a
      policy: packing
images: {unready: {never_ready: true}}
machines: {a: {allocatable: {cpu: 8, memory: 32Gi}}}
seed: 19336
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
            duration: 4m34s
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
    at: 17m3s
  - {at: 24m36s, fault: {do: force, kind: node_edit}}
