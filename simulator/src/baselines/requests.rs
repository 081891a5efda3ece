//! A model's requests to the cluster and the cloud, each with its reason.

use ebbtide_engine::model::{Name, Pod, Taint, TaintEffect};
use ebbtide_engine::{
    Action, ActionId, Decision, Eviction, ForeignReason, Launch, NodeId, NodeRef, Span,
};

use super::outbox::Abandoned;
use super::state::State;

const RETRY: Span = Span::from_secs(60);

pub(super) fn reason(code: &'static str, message: impl Into<Name>) -> ForeignReason {
    ForeignReason { code, message: message.into() }
}

impl State<'_> {
    fn request(&mut self, pool: usize, action: Action, reason: ForeignReason) -> ActionId {
        self.requests.issued += 1;
        let id = ActionId(self.requests.issued);
        let group = self.pools[pool].name().clone();
        self.requests.unsent.push(Decision::foreign(id, group, action, reason));
        id
    }

    /// `None` if the machine or its Node is gone.
    fn request_for(
        &mut self,
        name: &Name,
        reason: ForeignReason,
        action: impl FnOnce(NodeRef, Name) -> Action,
    ) -> Option<ActionId> {
        let pool = self.machines.get(name)?.pool;
        let node = NodeRef::from(&**self.cluster.node(name)?.node());
        let action = action(node, self.pools[pool].cloud_group().clone());
        Some(self.request(pool, action, reason))
    }

    /// It is unique even across crashes.
    pub(super) fn new_launch_id(&mut self) -> Name {
        self.requests.issued += 1;
        format!("{}-{}", self.now.millis(), self.requests.issued).into()
    }

    /// `offering` has the indexes of the type and its offering.
    pub(super) fn launch(
        &mut self,
        id: Name,
        pool: usize,
        offering: (usize, usize),
        count: u32,
        reason: ForeignReason,
    ) -> ActionId {
        let own = &self.pools[pool].types[offering.0];
        let mut launch = Launch::default();
        launch.id = id;
        launch.offering = own.offerings[offering.1].clone();
        launch.price = own.prices[offering.1];
        launch.count = count;
        let cloud_group = self.pools[pool].cloud_group().clone();
        let request =
            self.request(pool, Action::Launch { cloud_group, launch: launch.into() }, reason);
        self.requests.unanswered_launches.push(request);
        request
    }

    pub(super) fn taint(
        &mut self,
        name: &Name,
        key: &str,
        effect: TaintEffect,
        reason: ForeignReason,
    ) {
        let taint = Taint { key: key.into(), value: Name::default(), effect };
        self.request_for(name, reason, |node, _| Action::Taint(node, taint));
    }

    pub(super) fn untaint(&mut self, name: &Name, key: &str, reason: ForeignReason) {
        self.request_for(name, reason, |node, _| Action::Untaint(node, key.into()));
    }

    /// A new process lifts the taints of the removals that its predecessor did not finish.
    pub(super) fn untaint_all(&mut self, key: &str) {
        let tainted = self.cluster.nodes().filter(|(_, view)| view.node().taint(key).is_some());
        for name in Vec::from_iter(tainted.map(|(_, view)| view.node().name.clone())) {
            self.untaint(&name, key, reason("stale_taint", "no removal of the node is under way"));
        }
    }

    /// `how` is [`Action::Evict`] or [`Action::DeletePod`].
    pub(super) fn remove_pod(
        &mut self,
        pod: &Pod,
        how: fn(Eviction) -> Action,
        grace: Span,
        reason: ForeignReason,
    ) {
        let Some(name) = &pod.node else { return };
        let seconds = u32::try_from(grace.millis() / 1000).unwrap_or(0).max(1);
        self.request_for(name, reason, |node, _| how(Eviction::new(pod, node.name, seconds)));
    }

    pub(super) fn terminate(&mut self, name: &Name, reason: ForeignReason) -> Option<ActionId> {
        self.request_for(name, reason, |node, cloud_group| Action::RemoveNode { node, cloud_group })
    }

    /// Gives up on a machine that has no Node.
    pub(super) fn abandon(&mut self, name: &Name, reason: ForeignReason) {
        let Some(machine) = self.remove_machine(name) else { return };
        let abandoned = Abandoned { pool: machine.pool, reason, next_try: self.now };
        self.requests.abandoned.insert(machine.provider_id, abandoned);
    }

    /// Asks again for as long as the cloud lists such a machine.
    pub(super) fn terminate_abandoned_machines(&mut self) {
        let mut abandoned = std::mem::take(&mut self.requests.abandoned);
        abandoned.retain(|id, _| self.is_listed_without_a_node(id));
        for (id, own) in &mut abandoned {
            if own.next_try <= self.now {
                own.next_try = self.now + RETRY;
                let cloud_group = self.pools[own.pool].cloud_group().clone();
                let action = Action::RemoveMachine { machine: id.clone(), cloud_group };
                self.request(own.pool, action, own.reason.clone());
            }
        }
        self.requests.abandoned = abandoned;
    }

    pub(super) fn pods_on(&self, node: NodeId) -> impl Iterator<Item = &std::sync::Arc<Pod>> {
        super::snapshot::pods_on(&self.cluster, node)
    }
}
