//! What one group has to offer to a plan, and what it asks of it.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::super::scan::Scan;
use super::Depth;
use super::rooms::Size;
use crate::model::{Name, NodeTemplate, Price, ZONE_LABEL};
use crate::time::earlier;
use crate::{Headroom, NodeView, Reason};

pub(super) struct Offer {
    pub position: usize,
    pub priority: i32,
    pub price: Option<Price>,
    /// A new node for each zone. They are left out when the plan has nothing to place.
    pub templates: Vec<NodeView>,
    /// What a new node may turn out to be, if the templates may leave something out.
    pub possible: Vec<NodeView>,
    /// The room on a new node.
    pub size: Size,
    /// What each node that is not yet usable will be, with the pods that it has already.
    pub joining: Vec<NodeView>,
    /// How many there are, even if the templates are left out.
    pub unusable: u32,
    pub on_order: u32,
    pub headroom: Option<Headroom>,
    pub may_reopen: u32,
    pub may_buy: u32,
    /// Why no more than that. A maximum is short of 0 nodes until a plan says otherwise.
    pub limit: Reason,
    /// Open nodes that are due to be replaced, each with the reason.
    pub expiring: Vec<(Name, Reason)>,
    /// Closed nodes whose pods could be moved: those that may be reopened, and those that may not.
    pub vacating: Vec<Name>,
    pub retired: Vec<Name>,
    /// Those of `vacating` that hold a pod which blocks their drain.
    pub blocked: BTreeSet<Name>,
    /// Retired nodes that may be reopened for a pod for which nothing can be bought.
    pub last_resort: Vec<Name>,
}

impl Offer {
    pub(super) fn is_backed_off(&self) -> bool {
        matches!(self.limit, Reason::GroupBackedOff { .. })
    }
}

impl Scan<'_> {
    pub(super) fn offer(&mut self, depth: Depth) -> Offer {
        let (cloud, now) = (self.cloud(), self.now.instant);
        let unlaunched = self
            .launch_trouble()
            .map_or(0, |_| cloud.desired.saturating_sub(cloud.reported.launched));
        let (on_order, (size, max)) =
            (self.on_order().saturating_sub(unlaunched), self.tighter_bound());
        let unusable = self.joining_nodes().count() as u32;
        let (may_buy, limit) = match self.supply().back_off.clone() {
            Some((until, cause)) if until > now => {
                (0, Reason::GroupBackedOff { remaining_ms: until - now, cause })
            }
            Some((_, cause)) if self.supply().is_on_trial() && size < max => (
                u32::from(on_order + unusable == 0),
                Reason::GroupBackedOff { remaining_ms: crate::Span::ZERO, cause },
            ),
            _ => {
                (max.saturating_sub(size), Reason::AtMaximum { size: max.max(size), max, short: 0 })
            }
        };
        let is_review = depth >= Depth::Review;
        let expiring = if is_review { self.expiring_nodes() } else { Vec::new() };
        let (vacating, retired) = if is_review { self.movable_nodes() } else { Default::default() };

        if let (Reason::GroupBackedOff { remaining_ms, .. }, true) = (&limit, may_buy == 0)
            && remaining_ms.millis() > 0
        {
            earlier(&mut self.engine.memory.packing.next_plan, now + *remaining_ms);
        }
        Offer {
            position: self.position,
            priority: self.packing().priority,
            price: self.packing().price.or(self.cloud().reported.price),
            size: Size::default(),
            templates: Vec::new(),
            possible: Vec::new(),
            joining: Vec::new(),
            unusable,
            on_order,
            headroom: self.headroom().cloned(),
            may_reopen: self.max().saturating_sub(self.open().saturating_add(on_order)),
            may_buy,
            limit,
            expiring,
            blocked: vacating.iter().filter(|name| self.blocker(name).is_some()).cloned().collect(),
            vacating,
            retired,
            last_resort: self.recallable_nodes(),
        }
    }

    pub(super) fn joining_nodes(&self) -> impl Iterator<Item = &Name> {
        let from_here = self.rooms().joining.range((self.position, Name::default())..);
        from_here.take_while(|(group, _)| *group == self.position).map(|(_, name)| name)
    }

    /// Adds what its new nodes are like, which most plans do not need.
    pub(super) fn describe(&self, offer: &mut Offer) {
        let templates = self.next_nodes();
        let fresh = |template: NodeTemplate| NodeView::fresh(&self.engine.cluster, &template);
        let joining = self.joining_nodes().filter_map(|name| self.as_it_will_be(name, &templates));
        offer.joining = joining.map(fresh).collect();
        offer.possible = self.possible_nodes(&templates);
        offer.templates = templates.into_iter().map(fresh).collect();
        offer.size = offer.templates.first().map(Size::free_on_fresh).unwrap_or_default();
    }

    fn as_it_will_be(&self, name: &Name, templates: &[NodeTemplate]) -> Option<NodeTemplate> {
        let view = self.view(name);
        let zone = view.node().labels.get(ZONE_LABEL);
        let in_zone = templates.iter().find(|template| template.labels.get(ZONE_LABEL) == zone);
        let mut template = in_zone.or(templates.first())?.clone();
        let residents = view.residents().filter_map(|uid| self.engine.cluster.pod(uid));
        template.daemons.extend(residents.filter(|pod| !pod.is_daemon()).cloned());
        Some(template)
    }
}
