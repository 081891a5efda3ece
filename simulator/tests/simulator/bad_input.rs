use crate::kit::*;

#[test]
fn each_fault_is_named_with_its_key_and_what_is_accepted() {
    let generator = |keys| format!("workloads: [{{generate: {{duration: 1m, {keys}}}}}]");
    for (part, expected) in [
        ("durration: 1h".into(), "`durration` is not a known key; did you mean `duration`?"),
        ("duration: 90".into(), "`duration` is 90; expected a duration with a unit"),
        ("duration: 9999d".into(), "expected at most 3650d"),
        ("seed: 1\nseed: 2".into(), "`seed` is given twice"),
        ("config: nowhere.yaml".into(), "`config` is \"nowhere.yaml\"; expected a file"),
        (config("pause_removals: true"), "it belongs at the top level of the config"),
        (
            format!("timeline: [{{at: 1h, {}}}]", config("dry_run: true")),
            "`node_groups[0].dry_run` is not a known key; did you mean `dry_mode`?",
        ),
        (config(""), "`machines` has no entry \"m\", which node group \"ci\" launches from"),
        (config("max_nodes: 0") + "\n" + &machines(""), "`machines.m.max_size` is missing"),
        (machines("boot: 1m"), "`machines.m.boot` is not a known key; did you mean `boot_time`?"),
        (
            machines("initial: 5, max_size: 2"),
            "`machines.m.initial` is 5; expected a whole number from 0 to 2",
        ),
        (machines("price_per_hour: -1"), "is -1; expected a number from 0"),
        (
            machines("boot_time: {uniform: [2m, 1m]}"),
            r#"is ["2m", "1m"]; expected [lowest, highest]"#,
        ),
        (
            "machines: {m: {allocatable: {cpu: 1, memory: 1Gi, gpu: 1}}}".into(),
            "such as nvidia.com/gpu",
        ),
        ("machines: {m: {initial: 1}}".into(), "`machines.m.allocatable` is missing"),
        (
            "machines: {m: {allocatable: {cpu: 1, memory: 64}}}".into(),
            "is 64; expected at least 1Mi",
        ),
        (
            format!(
                "{}\n{}\ntimeline: [{{at: 1h, {}}}]",
                config(""),
                machines(""),
                config("label_value: z")
            ),
            "cannot have both \"ci\" and \"z\"",
        ),
        (
            "workloads: [{trace: jobs.csv, template: {spec: {nodeselector: {}}}}]".into(),
            "did you mean `nodeSelector`?",
        ),
        ("workloads: [{name: w}]".into(), "exactly one of `trace`, `generate` and `service`"),
        (generator("rate: 1/s"), "never ends"),
        (generator("rate: 5"), "expected jobs for a length of time"),
        (generator("rate: 1e6/s, until: 1d"), "the limit is 20000000"),
        (generator("bursts: [{jobs: 1000, every: 1ms}], until: 1d"), "more than the limit"),
        ("timeline: [{at: 1m}]".into(), "exactly one of apply, delete, config"),
        ("timeline: [{at: 1m, delete: web}]".into(), "such as deployment/shop/web"),
        ("expect: {jobs.kiled: 0}".into(), "did you mean `jobs.killed`?"),
        ("expect: {cost: {below: 1}}".into(), "`expect.cost.below` is not a known key"),
    ] {
        let message = load(&[&part], "").unwrap_err();
        assert!(message.contains("s.yaml") && message.contains(expected), "{message}");
    }
}

#[test]
fn a_trace_that_outlasts_the_horizon_points_at_its_units() {
    let message = load(&[TRACE], "0,1,1 900000000,1,1").unwrap_err();
    assert!(message.contains("line 3") && message.contains("check the units"), "{message}");
}
