version: 1
description: A release queues 900 builds at once, which is more than the pool's maximum can hold.
config: data/ci-groups.yaml
machines:
  ci-nodes:
    initial: 2
    boot_time: 2m
    price_per_hour: 0.77
    allocatable: {cpu: 16, memory: 64Gi}
cluster: [data/node-agent.yaml]
workloads:
  - name: release
    node_selector: {pool: ci}
    generate:
      bursts: [{at: 10m, jobs: 900, over: 90s}]
      duration: {normal: {mean: 12m, stddev: 3m}, min: 2m}
      cpu: 2
      memory: 6Gi
expect:
  peak_nodes: 40
  jobs.completed: 900
