//! What the autoscaler did in a run, counted by action and reason.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ebbtide_simulator::ActionLine;
use serde::Serialize;

const MAX_EXAMPLE_BYTES: usize = 400;

#[derive(Default)]
pub(super) struct Actions(BTreeMap<(&'static str, &'static str), Row>);

#[derive(Debug, Serialize)]
pub(super) struct Row {
    action: &'static str,
    reason: &'static str,
    count: u64,
    /// The first of them.
    example: String,
}

impl Actions {
    pub(super) fn count(&mut self, line: &ActionLine) {
        if line.action != "hold" {
            let (action, reason) = (line.action, line.reason);
            let first = || Row {
                action,
                reason,
                count: 0,
                example: super::cut(&line.to_string(), MAX_EXAMPLE_BYTES),
            };
            self.0.entry((action, reason)).or_insert_with(first).count += 1;
        }
    }

    /// The most frequent first.
    pub(super) fn into_rows(self) -> Vec<Row> {
        let mut rows = Vec::from_iter(self.0.into_values());
        rows.sort_by_key(|row| Reverse(row.count));
        rows
    }
}
