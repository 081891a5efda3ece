object: {type: object}
path: {type: string}
objects: [path, object, [[path, object]]]
rate: {type: string, examples: [120/h, 5/10m]}
distribution:
  - quantity
  - keys:
      uniform: [quantity]
      exponential: {keys: {mean: quantity}}
      normal: {keys: {mean: quantity, stddev: quantity}}
      lognormal: {keys: {median: quantity, p95: quantity}}
      choice: [[quantity, {keys: {value: quantity, weight: number}}]]
      min: quantity
      max: quantity
notice_kind: {enum: [preemption, maintenance, rebalance, loss]}
scenario:
  required: [version]
  keys:
    version: {enum: [1, "1"]}
    description: text
    seed: count; Fixes every draw.
    start: text; The wall time at the start, in RFC 3339.
    duration: duration; Without it, the run lasts until the last job ends.
    config: [path, config]
    machines: {values: machines}
    cluster: objects; Kubernetes objects that are there at the start.
    workloads: [workload]
    timeline: [change]
    images: {values: image}
    expect: object; Bounds on the report's numbers.
    observed: object; What really happened, for `backtest`.
    variants: {values: object, description: "For `compare`: names, each with the settings that it changes."}
    search: object; For `plan`, settings with the values that each may take.
    scheduler:
      keys: {scoring: {enum: [least_allocated, most_allocated]}, balanced_allocation: flag, ties: {enum: [oldest, random]}, order: {enum: [arrival, back_off]}, lag: duration}
    kubelet: {keys: {pull_time: duration, start_time: duration, stop_time: duration}}
    controller: {keys: {watch_lag: duration, action_lag: duration}}
    jobs: {keys: {retries: count, retry_delay: duration}}
    storage: {keys: {attach_time: duration, detach_time: duration}}
machines:
  keys:
    allocatable: resources
    initial: count; Nodes running at the start.
    min_size: count
    max_size: count
    boot_time: distribution; From purchase to a Ready node.
    price_per_hour: number
    spot: {keys: {share: number, price_per_hour: number}, required: [share, price_per_hour]}
    committed: {keys: {nodes: count, price_per_hour: number}, required: [nodes, price_per_hour]}
    labels: labels
    taints: [taint]
    zones: [text]
    volume_limits: {values: count}
    driver_delay: duration
    gpu_delay: duration
    quota: count
    min_billed: duration
    never_join: number
    foreign: count
    disruptions:
      - keys: {kind: notice_kind, within: duration, downtime: duration, rate: rate, share: number, trace: path}
workload:
  keys:
    name: text
    trace: path; A CSV file of jobs.
    columns: {values: [text, object]}
    delimiter: text
    decimal: text
    generate: generator
    template: [path, object]
    node_selector: labels
    tolerations: [object]
    image: text
    retries: count
    scale: number; 2 is twice the jobs.
    window: {keys: {from: text, to: text}}
    repeat: [count, {keys: {times: count, every: duration}}]
generator:
  required: [duration]
  keys:
    rate: rate
    from: duration
    until: duration
    count: count
    daily: [number]
    weekly: [number]
    bursts: [{keys: {at: duration, jobs: count, over: duration, every: duration}}]
    duration: distribution
    cpu: distribution
    memory: distribution
    gpu: distribution
    pods: distribution; How many pods of that size a job has, which start and end together.
    sizes: [{keys: {weight: number, cpu: distribution, memory: distribution, gpu: distribution, pods: distribution}}]
change:
  required: [at]
  keys:
    at: duration
    apply: objects
    delete: objects
    config: [path, config]
    notice: {keys: {node: text, machines: text, kind: notice_kind, within: duration, downtime: duration}}
    withdraw: {keys: {node: text, machines: text}}
    outage: {keys: {zone: text, for: duration}}
    stock_out: {keys: {machines: text, zone: text, for: duration}}
    rollout: {keys: {daemon: text, do: text}}
    fault:
      required: [kind]
      keys:
        kind:
          enum: [late_events, repeated_events, missed_events, relist, failed_actions, unanswered_actions, slow_cloud, refusing_cloud,
            controller_crash, agent_crash, clock_jump, node_edit]
        for: duration
        of: {enum: [nodes, pods, daemons, others]}
        by: duration
        share: number
        journal: flag
        backwards: flag
        node: text
        do: {enum: [taint, untaint, close, force, cordon, protect]}
image:
  keys:
    pull_time: duration
    start_time: duration
    stop_time: duration
    run_time: duration
    crash_after: duration
    healthy_for: duration
    crashes: count
    pull_fails: [flag, duration]
    never_ready: flag
    on_nodes: labels
    on_share: number
