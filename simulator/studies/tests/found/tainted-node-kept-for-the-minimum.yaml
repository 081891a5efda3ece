version: 1
description: A tainted, empty node is not kept in place of the schedulable one that the minimum requires.
config:
  node_groups:
    - cloud_provider_group_name: b
      label_key: pool
      label_value: b
      max_nodes: 7
      min_nodes: 1
      name: b
      policy: packing
machines: {b: {allocatable: {cpu: 8, memory: 32Gi}}}
seed: 45
workloads:
  - generate:
      bursts: [{jobs: 7}]
      cpu: {choice: [1, 3]}
      duration: {uniform: [20s, 19m29s]}
    name: b-job
    node_selector: {pool: b}
