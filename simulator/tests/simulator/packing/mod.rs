//! Groups under `policy: packing`, whose machines have 10 cores and boot in a minute.

mod admission;
mod instance_types;
mod learning;
mod node_sizes;
mod properties;
mod replacement;
mod scale_down;
mod scale_up;
mod settling;

use crate::kit::Run;

/// The jobs of `jobs.csv`, which select no group.
const ANYWHERE: &str = "workloads: [{trace: jobs.csv}]";

/// Each group is a name, and YAML pairs for its node group and for its machines. `config` is for all.
fn pools(config: &str, pools: &[(&str, &str, &str)]) -> String {
    let groups = pools.iter().map(|(name, group, _)| {
        format!(
            "{{<<: {{name: {name}, label_key: pool, label_value: {name}, cloud_provider_group_name: {name},
              max_nodes: 50, policy: packing}}, {group}}},"
        )
    });
    let machines = pools.iter().map(|(name, _, machines)| {
        format!("{name}: {{<<: {{boot_time: 1m, allocatable: {{cpu: 10, memory: 100Gi}}}}, {machines}}},")
    });
    let (groups, machines) = (String::from_iter(groups), String::from_iter(machines));
    format!("config: {{node_groups: [{groups}], {config}}}\nmachines: {{{machines}}}")
}

/// One group, `m`.
fn pool(group: &str, machines: &str) -> String {
    pools("", &[("m", group, machines)])
}

impl Run {
    /// The scale actions, such as `1 spot 2`: the second, the group and the nodes.
    fn launches(&self) -> Vec<String> {
        let lines = self.transcript.iter().filter(|line| line.action == "scale");
        lines.map(|l| format!("{} {} {}", l.t, l.group.as_ref().unwrap(), l.by.unwrap())).collect()
    }

    fn whys(&self, reason: &str) -> Vec<&str> {
        let lines = self.transcript.iter().filter(|line| line.reason == reason);
        lines.map(|line| &*line.why).collect()
    }

    fn times(&self, action: &str) -> Vec<f64> {
        self.transcript.iter().filter(|line| line.action == action).map(|line| line.t).collect()
    }
}

/// A timeline entry for a Deployment.
fn deploy(at: &str, name: &str, replicas: u32, cpu: u32) -> String {
    format!(
        "{{at: {at}, apply: {{kind: Deployment, metadata: {{name: {name}}}, spec: {{replicas: {replicas},
          template: {{spec: {{containers: [{{resources: {{requests: {{cpu: {cpu}}}}}}}]}}}}}}}}}}"
    )
}
