version: 1
description: 16, 32 or 64 cores a node, when daemons take a core and each job needs one of 25 volume slots?
config: ../data/ci-packing.yaml
machines:
  ci-nodes:
    boot_time: 2m
    price_per_hour: 0.77
    allocatable: {cpu: 16, memory: 64Gi}
    volume_limits: {ebs.csi.aws.com: 25}
cluster:
  - ../data/gp3.yaml
  - kind: DaemonSet
    metadata: {name: agents}
    spec: {template: {spec: {containers: [{resources: {requests: {cpu: 1, memory: 2Gi}}}]}}}
workloads:
  - name: test
    node_selector: {pool: ci}
    generate: {rate: 600/h, until: 6h, duration: {uniform: [10m, 30m]}, cpu: {choice: [1, 2]}, memory: 2Gi}
    template:
      spec:
        volumes:
          - name: scratch
            ephemeral:
              volumeClaimTemplate:
                spec: {storageClassName: gp3, accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
variants:
  32 cores: {machines.ci-nodes.allocatable: {cpu: 32, memory: 128Gi}, machines.ci-nodes.price_per_hour: 1.54}
  64 cores: {machines.ci-nodes.allocatable: {cpu: 64, memory: 256Gi}, machines.ci-nodes.price_per_hour: 3.08}
