version: 1
description: A person's taint on a group's last node does not keep the group from growing again.
cluster:
  - kind: ExtendedDaemonSet
    metadata: {name: agent}
    spec:
      strategy:
        canary:
          autoFail: {canaryTimeout: 20m}
          duration: 2m15s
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
      max_nodes: 6
      name: a
      policy: packing
machines: {a: {allocatable: {cpu: 8, memory: 32Gi}, initial: 1}}
seed: 241
timeline: [{at: 55s, fault: {do: taint, for: 12m17s, kind: node_edit}}]
workloads:
  - generate:
      bursts: [{at: 34m17s, jobs: 1}]
      duration: {uniform: [20s, 8m31s]}
    name: a-job
    node_selector: {pool: a}
