version: 1
description: >
  Small test jobs, each with two scratch disks, on 64-core machines that can attach 25. A machine is
  full at 12 jobs with a fifth of its CPU in use, so the thresholds never ask for another and only
  scale_on_starve grows the pool, a node at a time.
config:
  node_groups:
    - name: tests
      label_key: pool
      label_value: tests
      cloud_provider_group_name: test-nodes
      min_nodes: 1
      max_nodes: 12
      scale_on_starve: true
      taint_lower_capacity_threshold_percent: 2
      taint_upper_capacity_threshold_percent: 10
      scale_up_threshold_percent: 70
      slow_node_removal_rate: 1
      fast_node_removal_rate: 2
      scale_up_cool_down_period: 2m
      soft_delete_grace_period: 1m
      hard_delete_grace_period: 4000h
machines:
  test-nodes:
    initial: 1
    boot_time: 90s
    driver_delay: 15s
    price_per_hour: 3.07
    zones: [eu-west-1a, eu-west-1b]
    allocatable: {cpu: 64, memory: 256Gi}
    volume_limits: {ebs.csi.aws.com: 25}
cluster:
  - data/gp3.yaml
  # Without this, the scheduler overfills each new node before its limit is known.
  - {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: ebs.csi.aws.com}, spec: {preventPodSchedulingIfMissing: true}}
storage: {attach_time: 8s, detach_time: 15s}
workloads:
  - name: test
    node_selector: {pool: tests}
    template:
      spec:
        volumes:
          - name: source
            ephemeral: &disk
              volumeClaimTemplate:
                spec:
                  storageClassName: gp3
                  accessModes: [ReadWriteOnce]
                  resources: {requests: {storage: 50Gi}}
          - {name: database, ephemeral: *disk}
    generate: {rate: 240/h, until: 3h, duration: {uniform: [10m, 20m]}, cpu: 1, memory: 2Gi}
expect:
  utilisation.cpu: {max: 0.2}
  peak_nodes: {min: 5}
  jobs.unschedulable: 0
