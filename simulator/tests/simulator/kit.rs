//! Runs a scenario that is written out in a test.

use ebbtide_simulator::{ActionLine, Report, Scenario, simulate};

pub(crate) struct Run {
    pub report: Report,
    pub transcript: Vec<ActionLine>,
}

/// One node group, `ci`, under thresholds 10/40/70. `settings` add to these or replace them.
pub(crate) fn config(settings: &str) -> String {
    format!(
        "config: {{node_groups: [{{<<: {{name: ci, label_key: pool, label_value: ci,
    cloud_provider_group_name: m, max_nodes: 10, taint_lower_capacity_threshold_percent: 10,
    taint_upper_capacity_threshold_percent: 40, scale_up_threshold_percent: 70, slow_node_removal_rate: 1,
    fast_node_removal_rate: 3, soft_delete_grace_period: 1m, hard_delete_grace_period: 10m,
    scale_up_cool_down_period: 2m}}, {settings}}}]}}"
    )
}

/// Cloud group `m`, of machines with 10 cores.
pub(crate) fn machines(settings: &str) -> String {
    format!(
        "machines: {{m: {{allocatable: {{cpu: 10, memory: 100Gi}}, labels: {{pool: ci}}, {settings}}}}}"
    )
}

/// The jobs of `jobs.csv`, for group `ci`.
pub(crate) const TRACE: &str = "workloads: [{trace: jobs.csv, node_selector: {pool: ci}}]";

/// For a story that names the node on which a pod lands.
pub(crate) const OLDEST_FIRST: &str = "scheduler: {ties: oldest}";

/// `parts` are the scenario's keys; `jobs` are rows of `submit,duration,cpu`, apart by spaces.
pub(crate) fn load(parts: &[&str], jobs: &str) -> Result<Scenario, String> {
    let folder = tempfile::tempdir().unwrap();
    let rows: String = jobs.split_whitespace().map(|row| format!("{row},1Gi\n")).collect();
    std::fs::write(folder.path().join("jobs.csv"), format!("submit,duration,cpu,memory\n{rows}"))
        .unwrap();
    let text = format!("version: 1\n{}\n", parts.join("\n"));
    Scenario::parse(&folder.path().join("s.yaml"), &text, &[], &mut Vec::new())
        .map_err(|error| error.to_string())
}

pub(crate) fn run(parts: &[&str], jobs: &str) -> Run {
    let mut transcript = Vec::new();
    let report = simulate(&load(parts, jobs).unwrap(), &mut transcript);
    Run { report, transcript }
}

impl Run {
    /// The actions, such as `60 taint m-1` and `0 scale 2`, without holds and notes.
    pub(crate) fn actions(&self) -> Vec<String> {
        let actions = self.transcript.iter().filter(|line| !matches!(line.action, "hold" | "note"));
        let target = |line: &ActionLine| {
            line.node.as_ref().map_or(line.by.unwrap_or(0).to_string(), |n| n.to_string())
        };
        actions.map(|line| format!("{} {} {}", line.t, line.action, target(line))).collect()
    }

    pub(crate) fn end(&self) -> f64 {
        self.report.simulated_seconds
    }

    pub(crate) fn longest_wait(&self) -> f64 {
        self.report.total.wait_seconds.max
    }

    pub(crate) fn jobs_of(&self, group: &str) -> u64 {
        self.report.groups[group].jobs.submitted
    }

    /// The core-seconds that pods other than daemons held, on machines with 10 cores.
    pub(crate) fn core_seconds_held(&self) -> f64 {
        (self.report.total.utilisation.cpu * self.report.total.node_hours * 36_000.0).round()
    }
}

pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
