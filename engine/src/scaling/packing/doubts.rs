//! Pods for which buying more would not help: the scheduler or the cloud does not do as we expect.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::vec::Vec;

use super::memory::Doubt;
use super::planner::Planner;
use super::rooms::{Class, Room};
use super::supply::{AFTER_BAD_NODES, doubled};
use super::wanted::{Batch, Origin};
use crate::Span;
use crate::model::{Labelled, Name, Pod, ZONE_LABEL};
use crate::placement::Probe;

/// A pod that has had room for this long is kept off by something that we do not know of.
pub(super) const TIME_TO_BE_SCHEDULED: Span = Span::from_secs(3 * 60);
const WASTED_NODES_TOLERATED: usize = 2;
/// The pauses after each round of launches in vain. After these, or after so many such nodes in
/// all, there is one try a day.
const PAUSES: [Span; 3] =
    [Span::from_secs(10 * 60), Span::from_secs(40 * 60), Span::from_secs(160 * 60)];
const MOST_WASTED_NODES: usize = 12;
const LAST_PAUSE: Span = Span::from_secs(24 * 3600);

impl Planner<'_> {
    pub(super) fn cause_to_shun(&self, pod: &Pod) -> Option<Name> {
        let shunned = self.doubts.get(&pod.uid).and_then(|doubt| doubt.shunned.as_ref());
        let shunned = shunned.filter(|(until, _)| *until > self.now);
        let unmodelled = pod
            .shape
            .rules
            .unmodelled
            .first()
            .map(|what| format!("its {what} is not modelled").into());
        unmodelled.or(shunned.map(|(_, cause)| cause.clone()))
    }

    /// `class` is that of the first node that the pod fits. The error says why it is now backed off.
    pub(super) fn weigh_doubt(
        &mut self,
        pod: &Pod,
        origin: &Origin,
        class: Option<Class>,
    ) -> Result<(), Name> {
        let mut doubt = self.doubts.remove(&pod.uid).unwrap_or_default();
        let has_room =
            *origin == Origin::Pending && matches!(class, Some(Class::Open | Class::Closed));
        doubt.has_room_since = has_room.then(|| doubt.has_room_since.unwrap_or(self.now));
        let mut back_off = None;
        if doubt.has_room_since.is_some_and(|since| self.now >= since + TIME_TO_BE_SCHEDULED) {
            let cause = format!(
                "it has seemed to fit a node for {TIME_TO_BE_SCHEDULED}, yet is not scheduled; see its Events"
            );
            back_off = Some((doubled(AFTER_BAD_NODES, doubt.shuns), Name::from(cause)));
            (doubt.has_room_since, doubt.shuns) = (None, doubt.shuns + 1);
        } else if class.is_none()
            && let Some(cause) = self.count_wasted_nodes(pod, &mut doubt)
        {
            doubt.wasted_earlier += core::mem::take(&mut doubt.wasted).len() as u32;
            let pause = PAUSES.get(doubt.wasted_rounds as usize).copied();
            let pause = pause.filter(|_| (doubt.wasted_earlier as usize) < MOST_WASTED_NODES);
            back_off = Some((pause.unwrap_or(LAST_PAUSE), cause));
            doubt.wasted_rounds += 1;
        }
        if let Some((pause, cause)) = &back_off {
            doubt.shunned = Some((self.now + *pause, cause.clone()));
        }
        let awaits_a_node = matches!(class, None | Some(Class::Imagined));
        if doubt.needs_a_zone && awaits_a_node && self.fits_a_new_node(pod) {
            self.keep_nodes(doubt.wasted.iter());
        }
        if doubt != Doubt::default() {
            doubt.is_running = *origin != Origin::Pending;
            self.doubts.insert(pod.uid.clone(), doubt);
        }
        back_off.map_or(Ok(()), |(_, cause)| Err(cause))
    }

    /// A gang scheduler binds no pod until all fit, so it is no fault that some fit and are Pending.
    pub(super) fn excuse_waiting_gang(&mut self, gang: &[Batch]) {
        for batch in gang {
            if let Some(doubt) = self.doubts.get_mut(&batch.pods[0].uid) {
                doubt.has_room_since = None;
            }
        }
    }

    fn fits_a_new_node(&self, pod: &Pod) -> bool {
        let probe = Probe::new(self.trial.cluster(), pod);
        self.offers.iter().flat_map(|offer| &offer.templates).any(|view| probe.fits(view))
    }

    /// A cloud launches where the group has fewest, so it gets to the pod's zone only while the
    /// nodes in the other zones stay.
    fn keep_nodes<'n>(&mut self, names: impl Iterator<Item = &'n Name>) {
        for name in names {
            let room = self.trial.cluster().node_id(name).map(|id| &self.rooms.all[id.index()]);
            let Some(at) = room.and_then(|room| self.offer_of(room)) else { continue };
            let offer = &self.offers[at];
            if self.limit(at).is_none() || offer.on_order + offer.unusable > 0 {
                self.orders[at].needed.insert(name.clone());
            }
        }
    }

    /// Those that have never had a pod.
    pub(super) fn idle_nodes_newer_than(&self, pod: &Pod) -> impl Iterator<Item = &Room> {
        let created = pod.created;
        let idle = self.offers.iter().flat_map(|offer| self.rooms.idle_or_shut(offer.position));
        idle.filter(move |room| {
            let record = self.records.get(&room.name);
            room.class <= Class::Closed
                && room.is_empty()
                && record.is_some_and(|r| !r.usage.has_served && Some(r.created) > created)
        })
    }

    /// Counts the idle nodes of groups whose nodes the pod should fit, and that it does not fit.
    /// Returns why no more are launched for it, if there are too many.
    fn count_wasted_nodes(&self, pod: &Pod, doubt: &mut Doubt) -> Option<Name> {
        let cluster = self.trial.cluster();
        // Those of an earlier round have been counted.
        let since = doubt.shunned.as_ref().map(|(until, _)| *until);
        let idle = Vec::from_iter(self.idle_nodes_newer_than(pod).filter(|room| {
            let born = self.records.get(&room.name).map(|record| record.born);
            !doubt.wasted.contains(&room.name) && born >= since
        }));
        let probe = (!idle.is_empty()).then(|| Probe::new(cluster, pod).past_our_taints())?;
        let objections = idle.into_iter().filter_map(|room| {
            let at = self.offer_of(room)?;
            self.offers[at].templates.iter().find(|view| probe.fits(view))?;
            let objection = probe.objections(cluster.node_at(room.id?)?).into_iter().next()?;
            Some((&room.name, (at, objection.detail)))
        });
        let objections = BTreeMap::from_iter(objections);
        let is_first_news = doubt.wasted.is_empty() && doubt.wasted_rounds == 0;
        doubt.wasted.extend(objections.keys().copied().cloned());
        let (name, (at, objection)) = objections.last_key_value()?;
        let allowed = MOST_WASTED_NODES.saturating_sub(doubt.wasted_earlier as usize);
        let ahead = self.launches_in_other_zones(*at, &probe, doubt).filter(|&n| n < allowed);
        doubt.needs_a_zone = ahead.is_some();
        let by_luck = if doubt.wasted_rounds == 0 { WASTED_NODES_TOLERATED } else { 0 };
        let count = doubt.wasted.len();
        (count > ahead.unwrap_or(0).max(by_luck) && !is_first_news)
            .then(|| format!("{count} new nodes took no pod; on {name}: {objection}").into())
    }

    /// How many nodes a cloud that evens out its zones may launch before one in a zone that the pod
    /// fits. `None` if it fits them all.
    fn launches_in_other_zones(
        &self,
        at: usize,
        probe: &Probe<'_>,
        doubt: &Doubt,
    ) -> Option<usize> {
        let (offer, cluster) = (&self.offers[at], self.trial.cluster());
        let nodes_in = |template: &crate::NodeView| {
            let own = self
                .rooms
                .of_group(offer.position)
                .filter(|room| room.class != Class::Imagined && !doubt.wasted.contains(&room.name));
            let views = own.filter_map(|room| cluster.node_at(room.id?));
            views.filter(|view| view.label(ZONE_LABEL) == template.label(ZONE_LABEL)).count()
        };
        let (fitting, others): (Vec<_>, Vec<_>) =
            offer.templates.iter().partition(|template| probe.fits(template));
        let fewest = fitting.into_iter().map(nodes_in).min().filter(|_| !others.is_empty())?;
        Some(others.into_iter().map(|other| (fewest + 1).saturating_sub(nodes_in(other))).sum())
    }
}
