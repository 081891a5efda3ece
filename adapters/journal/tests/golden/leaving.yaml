version: 1
duration: 12m
config:
  node_groups:
    - {name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: m, min_nodes: 1, max_nodes: 5, taint_lower_capacity_threshold_percent: 10, taint_upper_capacity_threshold_percent: 40, scale_up_threshold_percent: 70, slow_node_removal_rate: 1, fast_node_removal_rate: 1, soft_delete_grace_period: 1m, hard_delete_grace_period: 2m, scale_up_cool_down_period: 2m}
machines: {m: {initial: 2, allocatable: {cpu: 10, memory: 10Gi}}}
cluster:
  - {kind: Deployment, metadata: {name: web}, spec: {replicas: 2, template: {metadata: {labels: {app: web}}, spec: {terminationGracePeriodSeconds: 45, nodeSelector: {pool: ci}, containers: [{resources: {requests: {cpu: 1}}}]}}}}
  - {kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 2, selector: {matchLabels: {app: web}}}}
timeline: [{at: 8m, notice: {node: m-2, within: 2m}}]
