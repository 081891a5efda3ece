//! Tells people what the engine does: in logs, Kubernetes Events and counters.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_cloud::Cloud;
use ebbtide_cluster::{Api, Regarding, Report};
use ebbtide_engine::model::{Name, Node, Object};
use ebbtide_engine::{Action, Decision, Engine, Event};
use ebbtide_journal::Recorded;
use ebbtide_remote::{Effect, Fault};
use ebbtide_replay::LastDecisions;
use tokio::sync::mpsc;

use crate::metrics::Metrics;

/// Errands are no part of scaling, so any beyond this many are dropped.
const MAX_ERRANDS: usize = 1000;

pub(crate) struct Announcer {
    pub last: LastDecisions,
    metrics: Arc<Metrics>,
    errands: mpsc::Sender<Errand>,
    /// The groups' holds at the last scan, as group and reason.
    standing_holds: BTreeSet<(String, String)>,
}

enum Errand {
    Post(Report),
    TimeRegistration { node: Arc<Node>, groups: Vec<Name> },
}

impl Announcer {
    pub(crate) fn new(api: Api, cloud: Arc<dyn Cloud>, metrics: Arc<Metrics>) -> Self {
        let (errands, queue) = mpsc::channel(MAX_ERRANDS);
        tokio::spawn(run_errands(queue, api, cloud, metrics.clone()));
        Self { last: LastDecisions::default(), metrics, errands, standing_holds: BTreeSet::new() }
    }

    pub(crate) fn post(&self, report: Report) {
        let _ = self.errands.try_send(Errand::Post(report));
    }

    /// `engine` has not taken the event in yet.
    pub(crate) fn before(&self, event: &Event, engine: &Engine) {
        let Event::Seen(Object::Node(node)) = event else { return };
        let known = engine.cluster().node(&node.name).map(|view| &view.node().provider_id);
        if !node.provider_id.is_empty() && known != Some(&node.provider_id) {
            let own = engine.config().groups.iter().filter(|group| group.has_node(node));
            let groups: Vec<Name> = own.map(|group| group.name.clone()).collect();
            if !groups.is_empty() {
                let _ =
                    self.errands.try_send(Errand::TimeRegistration { node: node.clone(), groups });
            }
        }
    }

    pub(crate) fn decided(&mut self, event: &Event, decisions: &[Decision]) {
        let is_scan = *event == Event::Timer;
        self.metrics.dashboard.count_decisions(decisions, is_scan);
        let recorded: Vec<Recorded> = decisions.iter().map(Recorded::from).collect();
        self.last.note(&recorded);
        let earlier_holds =
            if is_scan { std::mem::take(&mut self.standing_holds) } else { BTreeSet::new() };
        for (decision, told) in decisions.iter().zip(&recorded) {
            let Some(group) = told.group.as_deref() else { continue };
            let (action, reason, node) = (&*told.action, &*told.reason, told.node.as_deref());
            self.metrics.decisions.with_label_values(&[group, action, reason]).inc();
            let hold = (group.to_owned(), reason.to_owned());
            let is_repeat = decision.action == Action::Hold(None) && {
                self.standing_holds.insert(hold.clone());
                earlier_holds.contains(&hold)
            };
            if decision.reason.is_disagreement() {
                tracing::warn!(group, node, action, reason, "disagreement: {}", told.why);
            } else if is_repeat {
                tracing::debug!(group, node, action, reason, "{told}");
            } else {
                tracing::info!(group, node, action, reason, "{told}");
            }
        }
    }

    pub(crate) fn ended(&self, request: &Decision, result: &Result<(), Fault>) {
        let (group, action) = (request.group.clone().unwrap_or_default(), request.action.code());
        let outcome = match result {
            Ok(()) => "done",
            Err(fault) if fault.effect == Effect::Unknown => "unknown",
            Err(_) => "failed",
        };
        self.metrics.actions.with_label_values(&[&*group, action, outcome]).inc();
        self.metrics.dashboard.count_end(request, result.is_ok());

        let told = Recorded::from(request);
        let (regarding, reasons) = match &request.action {
            Action::Taint(node, _) => (Regarding::Node(node.clone()), ["Tainted", "TaintFailed"]),
            Action::Untaint(node, _) => {
                (Regarding::Node(node.clone()), ["Untainted", "UntaintFailed"])
            }
            Action::RemoveNode { node, .. } => {
                (Regarding::Node(node.clone()), ["Removed", "RemovalFailed"])
            }
            _ => (Regarding::NodeGroup(group.clone()), ["Scaled", "ScaleFailed"]),
        };
        let Err(fault) = result else {
            return self.post(Report {
                regarding,
                is_warning: false,
                reason: reasons[0],
                message: told.to_string(),
            });
        };
        let verdict = if outcome == "unknown" { "may or may not have happened" } else { "failed" };
        let message = format!("{} {verdict}: {fault}", told.deed());
        tracing::warn!(group = &*group, node = told.node, action, outcome, "{message}");
        self.post(Report { regarding, is_warning: true, reason: reasons[1], message });
    }
}

async fn run_errands(
    mut queue: mpsc::Receiver<Errand>,
    api: Api,
    cloud: Arc<dyn Cloud>,
    metrics: Arc<Metrics>,
) {
    while let Some(errand) = queue.recv().await {
        match errand {
            Errand::Post(report) => {
                if let Err(fault) = api.post_event(&report).await {
                    tracing::warn!("an Event was not posted: {fault}");
                }
            }
            Errand::TimeRegistration { node, groups } => {
                match cloud.launch_time(&node.provider_id).await {
                    Ok(launched) => {
                        if let Some((joined, launched)) = node.created.zip(launched) {
                            metrics.dashboard.count_registration(&groups, joined - launched);
                        }
                    }
                    Err(fault) => {
                        tracing::warn!(node = &*node.name, "its launch time is unknown: {fault}")
                    }
                }
            }
        }
    }
}
