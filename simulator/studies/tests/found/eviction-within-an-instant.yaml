version: 1
description: A pod that tolerates a notice's taint, with no delays at all, is not evicted and recreated forever.
machines: {a: {initial: 1, allocatable: {cpu: 4, memory: 32Gi}}}
cluster:
  - kind: Deployment
    metadata: {name: web}
    spec: {template: {spec: {tolerations: [{operator: Exists}], containers: [{name: main, resources: {requests: {cpu: 1}}}]}}}
timeline: [{at: 1m, notice: {node: a-1, within: 2m}}]
