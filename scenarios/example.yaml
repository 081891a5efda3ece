# ebbtide compare scenario.yaml --vary autoscaler=karpenter,cluster-autoscaler,ebbtide
# ebbtide simulate scenario.yaml --html report.html   what it costs, and how long jobs wait
# ebbtide compare scenario.yaml                       its `variants`, beside it
# ebbtide plan scenario.yaml                          the cheapest of `search` that meets `expect`
version: 1
description: Two days of CI builds and a web service on one pool.
duration: 2d
config:                  # or the path of a config file
  node_groups:
    - name: ci
      label_key: pool
      label_value: ci
      cloud_provider_group_name: ci-nodes
      max_nodes: 100
      policy: packing
      instance_types: [c6a.*, m6a.*, r6a.*]   # of the built-in catalogue
karpenter:               # the NodePool's settings, for `autoscaler: karpenter`
  ci: {consolidationPolicy: WhenEmptyOrUnderutilized, consolidateAfter: 1m}
cluster_autoscaler:      # its flags, for `autoscaler: cluster-autoscaler`
  expander: least-waste
machines:
  ci-nodes:
    boot_time: {lognormal: {median: 60s, p95: 90s}}
workloads:
  - name: build
    template:
      metadata:
        annotations:     # without these, the other two evict running jobs
          karpenter.sh/do-not-disrupt: "true"
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    generate:            # or `trace: jobs.csv`, with the columns submit,duration,cpu,memory
      rate: 200/h
      until: 46h
      daily: [0.05, 0.05, 0.1, 0.6, 1, 0.8, 1, 0.3]   # a factor for each three hours
      duration: {lognormal: {median: 8m, p95: 30m}, max: 90m}
      sizes:
        - {weight: 6, cpu: 1, memory: 2Gi}
        - {weight: 3, cpu: 4, memory: 12Gi}
        - {weight: 1, cpu: 8, memory: 32Gi}
  - name: web
    service:
      replicas: 20
      daily: [0.3, 0.2, 0.4, 0.9, 1, 1, 0.8, 0.5]
      cpu: 500m
      memory: 1Gi
expect:
  wait_seconds.p95: {max: 90s}
  jobs.killed: 0
variants:
  spot: {config.node_groups.ci.capacity_types: [spot, on-demand]}
  twice the jobs: {workloads.build.scale: 2}
search:
  config.packing.mean_wait_target: [5s, 10s, 20s, 40s]
