//! Pods for which buying more would not help: the scheduler or the cloud does not do as we expect.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::vec::Vec;

use super::memory::Doubt;
use super::planner::Planner;
use super::rooms::{Class, Room};
use super::supply::{AFTER_BAD_NODES, doubled};
use super::wanted::Origin;
use crate::Span;
use crate::model::{Name, Pod};
use crate::placement::Probe;

/// A pod that has had room for this long is kept off by something that we do not know of.
pub(super) const TIME_TO_BE_SCHEDULED: Span = Span::from_secs(3 * 60);
const WASTED_NODES_TOLERATED: usize = 2;

impl Planner<'_> {
    pub(super) fn cause_to_shun(&self, pod: &Pod, origin: &Origin) -> Option<Name> {
        let shunned = self.doubts.get(&pod.uid).and_then(|doubt| doubt.shunned.as_ref());
        let shunned = shunned.filter(|(until, _)| *until > self.now && *origin == Origin::Pending);
        let unmodelled = pod
            .shape
            .rules
            .unmodelled
            .first()
            .map(|what| format!("its {what} is not modelled").into());
        unmodelled.or(shunned.map(|(_, cause)| cause.clone()))
    }

    /// `class` is that of the first room that the pod fits. The error says why it is now shunned.
    pub(super) fn weigh_doubt(&mut self, pod: &Pod, class: Option<Class>) -> Result<(), Name> {
        let mut doubt = self.doubts.remove(&pod.uid).unwrap_or_default();
        let has_room = matches!(class, Some(Class::Open | Class::Closed));
        doubt.has_room_since = has_room.then(|| doubt.has_room_since.unwrap_or(self.now));
        let mut cause = doubt.has_room_since.filter(|&since| self.now >= since + TIME_TO_BE_SCHEDULED).map(|_| {
            Name::from(format!("it has seemed to fit a node for {TIME_TO_BE_SCHEDULED}, yet is not scheduled; see its Events"))
        });
        if class.is_none() {
            cause = self.count_wasted_nodes(pod, &mut doubt);
        }
        if let Some(cause) = &cause {
            let shunned = Some((self.now + doubled(AFTER_BAD_NODES, doubt.shuns), cause.clone()));
            doubt = Doubt { shunned, shuns: doubt.shuns + 1, ..Doubt::default() };
        }
        if doubt != Doubt::default() {
            self.doubts.insert(pod.uid.clone(), doubt);
        }
        cause.map_or(Ok(()), Err)
    }

    /// Those that have come since the pod did, of a group whose nodes it should fit.
    fn count_wasted_nodes(&self, pod: &Pod, doubt: &mut Doubt) -> Option<Name> {
        let cluster = self.trial.cluster();
        let idle =
            self.rooms.all.iter().filter(|room| room.class <= Class::Closed && room.is_empty());
        let is_new = |room: &&Room| {
            self.records
                .get(&room.name)
                .is_some_and(|r| !r.usage.has_served && Some(r.created) > pod.created)
        };
        let idle =
            Vec::from_iter(idle.filter(is_new).filter(|room| !doubt.wasted.contains(&room.name)));
        let probe = (!idle.is_empty()).then(|| Probe::new(cluster, pod).past_our_taints())?;
        let should_fit = |room: &&Room| {
            self.offer_of(room)
                .is_some_and(|at| self.offers[at].templates.iter().any(|view| probe.fits(view)))
        };
        let objections = idle.into_iter().filter(should_fit).filter_map(|room| {
            Some((
                &room.name,
                probe.objections(cluster.node_at(room.id?)?).into_iter().next()?.detail,
            ))
        });
        let objections = BTreeMap::from_iter(objections);
        let is_first_news = doubt.wasted.is_empty();
        doubt.wasted.extend(objections.keys().copied().cloned());
        let (name, objection) = objections.last_key_value()?;
        let count = doubt.wasted.len();
        (count > WASTED_NODES_TOLERATED && !is_first_news)
            .then(|| format!("{count} new nodes took no pod; on {name}: {objection}").into())
    }
}
