version: 1
description: Nothing is launched to keep the headroom during a consolidation.
cluster:
  - kind: Deployment
    metadata: {name: a-web}
    spec:
      replicas: 4
      template:
        metadata: {labels: {app: a-web}}
        spec:
          containers:
            - image: slow-to-stop
              name: main
              resources: {requests: {cpu: 500m}}
          nodeSelector: {pool: a}
          terminationGracePeriodSeconds: 3600
          topologySpreadConstraints:
            - labelSelector: {matchLabels: {app: a-web}}
              maxSkew: 1
              nodeTaintsPolicy: Honor
              topologyKey: kubernetes.io/hostname
              whenUnsatisfiable: DoNotSchedule
  - kind: Deployment
    metadata: {name: a-cache}
    spec:
      template:
        metadata: {labels: {app: a-cache}}
        spec:
          containers: [{image: web, name: main, resources: {requests: {cpu: 200m}}}]
          nodeSelector: {pool: a}
          volumes: [{emptyDir: {}, name: cache}]
  - kind: Deployment
    metadata: {name: b-web}
    spec:
      template:
        metadata: {labels: {app: b-web}}
        spec:
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - labelSelector: {matchLabels: {app: b-web}}
                  topologyKey: kubernetes.io/hostname
          containers: [{image: web, name: main, resources: {requests: {cpu: 500m}}}]
          nodeSelector: {pool: a}
          tolerations: [{key: example.com/dedicated, operator: Exists}]
  - kind: Pod
    metadata: {name: b-cache}
    spec:
      containers: [{name: main, resources: {requests: {cpu: 3500m}}}]
machines:
  a:
    allocatable: {cpu: 4, example.com/fuse: 4, memory: 32Gi}
    initial: 4
seed: 59631
timeline:
  - at: 40m
    config:
      node_groups:
        - cloud_provider_group_name: a
          headroom: {percent: 30}
          label_key: pool
          label_value: a
          max_nodes: 7
          name: a
          policy: packing
          remove_empty_after: 2m37s
