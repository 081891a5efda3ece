//! A running `ebbtide run`, observed through its HTTP routes.

use std::ops::{Deref, DerefMut};

use tokio::process::Command;

use crate::{Process, eventually, free_port, http_get};

/// One node group, `ci`, in which each pod of 3 cores needs a node of its own.
pub const CONFIG: &str = "
scan_interval: 1s
node_groups:
  - name: ci
    label_key: pool
    label_value: ci
    cloud_provider_group_name: ci
    min_nodes: 1
    max_nodes: 20
    taint_lower_capacity_threshold_percent: 20
    taint_upper_capacity_threshold_percent: 50
    scale_up_threshold_percent: 75
    slow_node_removal_rate: 1
    fast_node_removal_rate: 2
    soft_delete_grace_period: 2s
    hard_delete_grace_period: 1h
    scale_up_cool_down_period: 1s
";

pub struct Controller {
    process: Process,
    pub address: String,
}

impl Controller {
    pub fn start(command: &mut Command) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        Self { process: Process::start(command.args(["--address", &address])), address }
    }

    pub async fn ready(command: &mut Command) -> Self {
        let controller = Self::start(command);
        controller.answers("readyz", 200, "ok").await;
        controller
    }

    pub async fn get(&self, route: &str) -> (u16, String) {
        http_get(&format!("http://{}/{route}", self.address)).await
    }

    pub async fn answers(&self, route: &str, status: u16, words: &str) {
        eventually(&format!("/{route} gives {status} and {words:?}"), async || {
            let reply = self.get(route).await;
            reply.0 == status && reply.1.contains(words)
        })
        .await;
    }

    /// `series` is a name, with its labels as they are printed.
    pub async fn metric(&self, series: &str) -> f64 {
        let text = self.get("metrics").await.1;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in\n{text}")).parse().unwrap()
    }

    pub async fn shows(&self, series: &str, value: u64) {
        self.answers("metrics", 200, &format!("\n{series} {value}\n")).await;
    }

    pub async fn scans(&self, count: u32) {
        let goal = self.metric("escalator_run_count").await + f64::from(count);
        eventually("it has scanned", async || self.metric("escalator_run_count").await >= goal)
            .await;
    }
}

impl Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Controller {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
