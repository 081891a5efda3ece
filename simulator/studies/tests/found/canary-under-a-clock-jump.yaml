version: 1
description: A clock that jumps ahead does not promote a crashing canary.
cluster:
  - kind: ExtendedDaemonSet
    metadata: {name: agent}
    spec:
      strategy:
        canary:
          autoFail: {canaryTimeout: 20m}
          duration: 4m32s
          noRestartsDuration: 1m
          replicas: 1
        rollingUpdate: {maxUnavailable: 2, slowStartAdditiveIncrease: 3}
      template:
        spec:
          containers: [{image: v1, name: main, resources: {requests: {cpu: 100m}}}]
          priorityClassName: system-node-critical
          tolerations: [{operator: Exists}]
machines: {a: {allocatable: {cpu: 8, memory: 32Gi}, initial: 1}}
seed: 1721
timeline:
  - {at: 28m24s, fault: {for: 5m56s, kind: unanswered_actions}}
  - apply:
      kind: ExtendedDaemonSet
      metadata: {name: agent}
      spec:
        strategy:
          canary:
            autoFail: {canaryTimeout: 20m}
            duration: 4m32s
            noRestartsDuration: 1m
            replicas: 1
          rollingUpdate: {maxUnavailable: 2, slowStartAdditiveIncrease: 3}
        template:
          spec:
            containers:
              - image: crashing
                name: main
                resources: {requests: {cpu: 100m}}
            priorityClassName: system-node-critical
            tolerations: [{operator: Exists}]
    at: 29m10s
  - at: 32m51s
    fault: {by: 22m26s, for: 16m8s, kind: clock_jump}
