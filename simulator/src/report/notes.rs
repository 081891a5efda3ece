//! What a reader should know before trusting a report.

use std::collections::BTreeMap;

use ebbtide_engine::model::{Name, Pod};

#[derive(Debug, Default)]
pub(crate) struct Notes {
    pub(super) remarks: Vec<String>,
    /// Pods by constraint, and objects by kind.
    pub(super) unmodelled: BTreeMap<Name, u64>,
}

impl Notes {
    /// A remark is kept once, however often it is made.
    pub(crate) fn add(&mut self, remark: impl AsRef<str>) {
        if !self.remarks.iter().any(|earlier| earlier == remark.as_ref()) {
            self.remarks.push(remark.as_ref().to_owned());
        }
    }

    pub(crate) fn count_unmodelled(&mut self, pod: &Pod) {
        for constraint in &pod.shape.rules.unmodelled {
            self.count_unread(constraint);
        }
        if pod.shape.rules.gated {
            self.add("Nothing lifts a scheduling gate here, so gated pods never run.");
        }
    }

    pub(crate) fn count_unread(&mut self, kind: &Name) {
        *self.unmodelled.entry(kind.clone()).or_default() += 1;
    }
}
