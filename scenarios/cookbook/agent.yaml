version: 1
description: What happens when the node agent grows by 500m, or crashes?
config: ../data/ci-packing.yaml
machines:
  ci-nodes:
    boot_time: 2m
    price_per_hour: 0.77
    allocatable: {cpu: 16, memory: 64Gi}
    initial: 4
    zones: [a, b]
duration: 12h
cluster: [../data/agent-v1.yaml]
workloads:
  - name: build
    node_selector: {pool: ci}
    generate: {rate: 300/h, duration: {uniform: [5m, 20m]}, cpu: 3900m, memory: 8Gi}
variants:
  grows by 500m:
    timeline: [{at: 1h, apply: ../data/agent-larger.yaml}]
  crashes:
    timeline: [{at: 1h, apply: ../data/agent-v2.yaml}]
    images: {"agent:v2": {crash_after: 20s}}
