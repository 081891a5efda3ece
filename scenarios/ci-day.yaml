version: 1
description: A working day of CI builds, with a nightly test run, on one pool.
config: data/ci-groups.yaml
machines:
  ci-nodes:
    initial: 2
    boot_time: {lognormal: {median: 100s, p95: 150s}}
    price_per_hour: 0.77
    allocatable: {cpu: 16, memory: 64Gi, pods: 110}
cluster: [data/node-agent.yaml]
kubelet: {start_time: 2s}
images:
  builder: {pull_time: 25s}
workloads:
  - name: build
    image: builder
    node_selector: {pool: ci}
    generate:
      rate: 600/h
      until: 24h
      # A factor on the rate for each two hours from midnight.
      daily: [0.05, 0.02, 0.02, 0.1, 0.6, 1, 0.8, 1, 0.9, 0.4, 0.15, 0.1]
      duration: {lognormal: {median: 6m, p95: 25m}, max: 90m}
      sizes:
        - {weight: 6, cpu: 1, memory: 2Gi}
        - {weight: 3, cpu: 4, memory: 12Gi}
        - {weight: 1, cpu: 8, memory: 32Gi}
  - name: nightly
    image: builder
    node_selector: {pool: ci}
    generate:
      bursts: [{at: 2h, jobs: 60, over: 1m}]
      duration: {uniform: [20m, 50m]}
      cpu: 4
      memory: 8Gi
expect:
  jobs.killed: 0
  wait_seconds.p95: {max: 60s}
