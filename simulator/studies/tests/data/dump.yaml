apiVersion: v1
kind: List
items:
  - kind: Node
    metadata: {name: ci-1, labels: {eks.amazonaws.com/nodegroup: ci, topology.kubernetes.io/zone: a, disk: ssd}}
    status: {allocatable: {cpu: 15890m, memory: 62Gi, pods: 234}}
  - kind: Node
    metadata: {name: ci-2, labels: {eks.amazonaws.com/nodegroup: ci, topology.kubernetes.io/zone: b, disk: ssd}}
    spec: {taints: [{key: atlassian.com/escalator, value: "1", effect: NoSchedule}]}
    status: {allocatable: {cpu: 15890m, memory: 62Gi, pods: 234}}
  - kind: Node
    metadata: {name: gpu-1, labels: {eks.amazonaws.com/nodegroup: gpu}}
    spec: {taints: [{key: nvidia.com/gpu, effect: NoSchedule}]}
    status: {allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8}}
  - kind: Node
    metadata: {name: control, labels: {node-role.kubernetes.io/control-plane: ""}}
    spec: {taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]}
    status: {allocatable: {cpu: 2, memory: 8Gi}}
  - kind: CSINode
    metadata: {name: ci-1}
    spec: {drivers: [{name: ebs.csi.aws.com, allocatable: {count: 25}}]}
  - {kind: StorageClass, metadata: {name: gp3}, provisioner: ebs.csi.aws.com, parameters: {key: hunter2}}
  - kind: PersistentVolumeClaim
    metadata: {name: scratch}
    spec: {storageClassName: gp3, accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}
  - {apiVersion: v1, kind: Secret, metadata: {name: token}, data: {token: aHVudGVyMg==}}
  - kind: Pod
    metadata: {name: agent-x, namespace: kube-system, ownerReferences: [{kind: DaemonSet, name: agent, controller: true}]}
    spec:
      nodeName: ci-1
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [ci-1]}]}]
      tolerations: [{operator: Exists}]
      containers: [{resources: {requests: {cpu: 300m}}, args: [--key=hunter2], ports: [{hostPort: 9100}]}]
  - kind: Pod
    metadata:
      name: web-7d4b9c8f5d-x
      labels: {app: web, owner: hunter2}
      ownerReferences: [{kind: ReplicaSet, name: web-7d4b9c8f5d, controller: true}]
    spec:
      nodeName: ci-1
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]
      containers: [{resources: {requests: {cpu: 1}}}]
  - kind: Pod
    metadata:
      name: build
      creationTimestamp: "2026-03-02T09:00:00Z"
      annotations: {note: hunter2}
      ownerReferences: [{kind: Job, name: build, controller: true}]
    spec:
      nodeName: ci-1
      nodeSelector: {disk: ssd}
      volumes: [{name: scratch, persistentVolumeClaim: {claimName: scratch}}]
      containers: [{image: "user:hunter2@host/x", env: [{name: TOKEN, value: hunter2}], resources: {requests: {cpu: 1500m, memory: 1Gi}}}]
    status:
      phase: Succeeded
      containerStatuses: [{state: {terminated: {startedAt: "2026-03-02T09:05:00Z", finishedAt: "2026-03-02T09:15:00Z"}}}]
  - kind: Pod
    metadata: {name: train, creationTimestamp: "2026-03-02T09:10:00Z"}
    spec:
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers: [{resources: {limits: {cpu: 8, nvidia.com/gpu: 1}}}]
