//! Every scan says why each group holds back. A log or a transcript shows only the changes.

use alloc::vec::Vec;

use crate::model::Name;
use crate::{Action, Decision};

/// The groups' holds at the last scan, as the group and the code of the reason.
#[derive(Clone, Debug, Default)]
pub(super) struct Holds(Vec<(Name, &'static str)>);

impl Holds {
    /// Takes in the decisions of a scan, and returns the positions of the holds that are repeats.
    pub(super) fn replace(&mut self, decisions: &[Decision]) -> Vec<usize> {
        let earlier = core::mem::take(&mut self.0);
        let mut repeats = Vec::new();
        for (position, decision) in decisions.iter().enumerate() {
            if let (Action::Hold(None), Some(group)) = (&decision.action, &decision.group) {
                let hold = (group.clone(), decision.reason.code());
                if earlier.contains(&hold) {
                    repeats.push(position);
                }
                self.0.push(hold);
            }
        }
        repeats
    }
}
