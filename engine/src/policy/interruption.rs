//! When a node that the cloud is about to take is terminated. Each policy decides for itself
//! whether the node needs a replacement.
//!
//! A cloud group makes up for a lost machine by itself, but only afterwards. Terminating the
//! interrupted machine ourselves lowers the desired size again, so that it is not replaced twice.

use crate::executor::drain::DrainCause;
use crate::executor::{GroupExecutor, Haste, Intent};
use crate::model::{Name, NoticeKind, SCALE_DOWN_TAINT, Urgency};
use crate::view::Group;
use crate::{AllowedPods, Reason, Span};

/// A preempted machine may go on running for this long after its deadline.
const TIME_TO_SHUT_DOWN: Span = Span::from_secs(60);

/// Returns true if the termination has made way for a replacement that the maximum had prevented.
pub(super) fn terminate_if_due(executor: &mut GroupExecutor<'_>, name: &Name) -> bool {
    let Some(intent) = termination(executor.group(), name) else { return false };
    let was_at_maximum = executor.group().launchable() == 0;
    executor.execute([intent]);
    was_at_maximum && executor.group().record(name).is_terminating()
}

fn termination(group: Group<'_>, name: &Name) -> Option<Intent> {
    let record = group.record(name);
    let interruption = record.interruption.as_ref()?;
    // Terminating a node that the cloud replaces would lower the desired size, and the node's
    // agent needs its Node to the end.
    if !group.may_change(name) || record.has_drain() || interruption.is_replaced_by_the_cloud() {
        return None;
    }
    let node = group.node(name).node();
    let pods = group.node(name).workload_pods();
    let is_tainted = node.taint(SCALE_DOWN_TAINT).is_some();
    let is_drained = pods == 0 && interruption.is_drained;
    let (is_due, haste) = match (interruption.kind, interruption.urgency) {
        (NoticeKind::Preemption, _) => {
            let late_by = interruption.deadline.map(|deadline| group.now.instant - deadline);
            // A machine that has outlived its notice may be at work again.
            let is_shutting_down = late_by.is_some_and(|late| {
                late >= Span::ZERO && (pods == 0 || late < TIME_TO_SHUT_DOWN || !node.ready)
            });
            let is_due = (is_shutting_down || is_drained) && !node.has_rebooted_since_its_notice();
            (is_due, Haste::AtOnce)
        }
        (NoticeKind::Rebalance, _) => (pods == 0, Haste::WithinBudget),
        // The machine comes back after maintenance, so it is kept unless it was leaving anyway.
        (_, Urgency::Imminent) => (is_drained && is_tainted, Haste::AfterLoadBalancers),
        _ => (pods == 0 && is_tainted, Haste::WithinBudget),
    };
    is_due.then(|| Intent::TerminateInterrupted {
        node: name.clone(),
        allowed_pods: if pods > 0 { AllowedPods::Any } else { AllowedPods::Daemons },
        haste,
        reason: Reason::Interrupted { kind: interruption.kind, pods },
    })
}

/// A notice that may come to nothing does not put off a tainted node's hard deadline.
pub(super) fn drain_at_hard_deadline(group: Group<'_>, name: &Name) -> Option<Intent> {
    let kind = group.record(name).interruption.as_ref()?.kind;
    let view = group.node(name);
    let is_certain = matches!(kind, NoticeKind::Preemption | NoticeKind::Termination);
    if is_certain || view.node().cordoned || group.is_protected(name) {
        return None;
    }
    let DrainCause { is_forced, reason } =
        DrainCause::of(&group, group.tainted_for(name)?, view.workload_pods())?;
    is_forced.then(|| Intent::Drain { node: name.clone(), is_forced, reason })
}
