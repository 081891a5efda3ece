scan_interval: 45s
pause_removals: true
packing: {batch_window: 1500ms, max_batch_window: 9s, patience: 0s, mean_wait_target: 1m, max_hourly_spend: 12.5, gang_label: gang}
removal: {max_parallel: 4, max_parallel_drains: 2, max_grace_period: 1m, eviction_timeout: 3m, detach_timeout: 0s, load_balancer_delay: 5s,
  hard_drain_timeout: 6m, retry_after: 7m, eviction_lifetime: 8m}
notices: {enabled: false, early_replacement: false, system_pod_grace_period: 5s, lead_time: 48h, advice_lifetime: 1m,
  drain_on_advice: true, drain_on_freeze: true}
rollouts: {enabled: false, namespaces: [a, "no"], validation_mode: manual, pin_by: node_name}
node_groups:
  - {name: old, label_key: pool, label_value: "007", cloud_provider_group_name: old, min_nodes: 1, max_nodes: 9, dry_mode: true,
    max_node_age: 72h, node_join_timeout: 9m, drain_after: 3m, rotate_full_nodes: 2, taint_lower_capacity_threshold_percent: 10,
    taint_upper_capacity_threshold_percent: 40, scale_up_threshold_percent: 70, slow_node_removal_rate: 1, fast_node_removal_rate: 2,
    soft_delete_grace_period: 1m, hard_delete_grace_period: 2h, scale_up_cool_down_period: 3m, scale_on_starve: true,
    taint_effect: NoExecute, unhealthy_node_grace_period: 4m, health_check_newest_nodes_percent: 20, max_unhealthy_nodes_percent: 30,
    exclude_tainted_node_pods: true, scale_up_failure_threshold: 3, extra_resources: [nvidia.com/gpu]}
  - {name: new, label_key: pool, label_value: new, cloud_provider_group_name: new, policy: packing, drain_after: never,
    remove_empty_after: 2m, priority: -3, price_per_hour: 0.123456, zones: [a, b], startup_taints: [boot], admission_timeout: 4m,
    replace_unready_after: 5m, max_unready_percent: 50, headroom: {pods: 2, requests: {cpu: 1500m}, volumes: 1, percent: 5},
    template: {allocatable: {cpu: 4, memory: 10000001, pods: 58, nvidia.com/gpu: 1}, labels: {a: b}, taints: [{key: k, effect: NoSchedule}],
      volume_limits: {disk: 3}},
    schedules: [{name: day, cron: "0 8 * * MON", time_zone: Europe/Berlin, for: 9h, min_nodes: 1, max_nodes: 2, headroom: {percent: 0}}]}
