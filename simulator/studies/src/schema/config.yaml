text: {type: [string, number, boolean]}
flag: {type: [boolean, string]}
count: {type: [integer, string], minimum: 0}
number: {type: [number, string], minimum: 0}
duration: {type: [string, integer], examples: [90s, 1h30m]}
quantity: {type: [number, string], examples: [500m, 4Gi]}
labels: {values: text}
resources: {values: quantity}
effect: {enum: [NoSchedule, PreferNoSchedule, NoExecute, ""]}
taint: {keys: {key: text, value: text, effect: effect}, required: [key]}
headroom:
  keys:
    pods: count; Keep room for this many pods of the size in `requests`.
    requests: resources
    volumes: count
    percent: count; Keep room for this share of what pods request.
config:
  keys:
    node_groups: [node_group]
    scan_interval: duration
    pause_removals: flag
    packing:
      keys:
        batch_window: duration; From a pending pod to a plan.
        max_batch_window: duration
        patience: duration; The longest that a purchase waits for room that ending pods will leave.
        mean_wait_target: duration; No purchase waits while the mean wait is over this.
        max_hourly_spend: number
        gang_label: text
    removal:
      keys:
        max_parallel: count
        max_parallel_drains: count
        max_grace_period: duration
        eviction_timeout: duration
        detach_timeout: duration
        load_balancer_delay: duration
        hard_drain_timeout: duration
        retry_after: duration
        eviction_lifetime: duration
    notices:
      keys:
        enabled: flag
        early_replacement: flag
        system_pod_grace_period: duration
        lead_time: duration
        advice_lifetime: duration
        drain_on_advice: flag
        drain_on_freeze: flag
    rollouts:
      keys:
        enabled: flag
        namespaces: [text]
        validation_mode: {enum: [auto, manual]}
        pin_by: {enum: [affinity, node_name]}
node_group:
  required: [name, label_key, label_value, cloud_provider_group_name]
  keys:
    name: text
    label_key: text; The label of the group's nodes, which its pods select.
    label_value: text
    cloud_provider_group_name: text; The cloud group that it buys from.
    min_nodes: count
    max_nodes: count
    policy: {enum: [threshold, packing]}
    dry_mode: flag; Decide, but change nothing.
    max_node_age: duration
    node_join_timeout: duration
    drain_after: duration; How long a node is closed before it is drained, or `never`.
    rotate_full_nodes: count
    aws:
      keys:
        fleet_instance_ready_timeout: duration
        launch_template_id: text
        launch_template_version: text
        lifecycle: {enum: [on-demand, spot, ""]}
        instance_type_overrides: [text]
        resource_tagging: flag
    taint_lower_capacity_threshold_percent: count; Under this, shrink at the fast rate.
    taint_upper_capacity_threshold_percent: count; Under this, shrink at the slow rate.
    scale_up_threshold_percent: count; Over this, grow.
    slow_node_removal_rate: count
    fast_node_removal_rate: count
    soft_delete_grace_period: duration; A node tainted this long is removed if it is empty.
    hard_delete_grace_period: duration; A node tainted this long is removed, and the jobs on it are killed.
    scale_up_cool_down_period: duration
    scale_on_starve: flag; Add a node for a pending pod that fits no untainted one.
    taint_effect: effect
    unhealthy_node_grace_period: duration
    health_check_newest_nodes_percent: count
    max_unhealthy_nodes_percent: count
    exclude_tainted_node_pods: flag
    scale_up_failure_threshold: count
    extra_resources: [text]
    remove_empty_after: duration; Under packing, how long a node stays empty.
    priority: {type: [integer, string]}
    price_per_hour: number
    template:
      keys: {allocatable: resources, labels: labels, taints: [taint], volume_limits: {values: count}}
    zones: [text]
    startup_taints: [text]
    admission_timeout: duration
    replace_unready_after: duration
    max_unready_percent: count
    headroom: headroom
    schedules:
      - required: [name, cron, for]
        keys: {name: text, cron: text, time_zone: text, for: duration, min_nodes: count, max_nodes: count, headroom: headroom}
