//! A group that has been handed back to another autoscaler keeps none of our taints.

use alloc::vec::Vec;

use super::Executor;
use crate::model::{DRAINING_TAINT, SCALE_DOWN_TAINT, STARTING_TAINT};
use crate::view::names;
use crate::{Action, Decision, Reason};

impl Executor<'_> {
    /// Nobody else would lift them, so the nodes would be paid for and never used.
    pub(crate) fn untaint_standby_groups(&mut self) {
        let mut decisions = Vec::new();
        for group in self.view.groups(self.now).filter(|_| self.view.is_complete) {
            let Some(cause) = group.standby() else { continue };
            for node in names(&group.index.all).map(|name| group.node(name).node()) {
                let ours = [STARTING_TAINT, SCALE_DOWN_TAINT, DRAINING_TAINT].into_iter();
                for key in ours.filter(|key| node.taint(key).is_some()) {
                    let action = Action::Untaint(node.as_ref().into(), key.into());
                    let reason = Reason::NotHandedOver { cause: cause.clone() };
                    decisions.push(Decision::new(Some(group.config.name.clone()), action, reason));
                }
            }
        }
        for decision in decisions {
            self.request(decision);
        }
    }
}
