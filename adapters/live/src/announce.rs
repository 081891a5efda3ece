//! Tells people what the engine does: in logs, Kubernetes Events, counters and Slack.

use std::sync::Arc;

use ebbtide_engine::host::Handled;
use ebbtide_engine::model::{Name, Node, Object, Urgency};
use ebbtide_engine::{Action, Decision, Engine, Outcome, Reason};
use ebbtide_journal::Recorded;
use ebbtide_journal::replay::LastDecisions;
use ebbtide_kube::Report;
use tokio::sync::mpsc;

use crate::clients::{Clients, Role};
use crate::kube_events::{note_reports, report};
use crate::metrics::Metrics;
use crate::slack::Slack;

/// Scaling does not depend on background calls, so any beyond this many are dropped.
const MAX_BACKGROUND_CALLS: usize = 1000;

pub(crate) struct Announcer {
    pub last: LastDecisions,
    metrics: Arc<Metrics>,
    background_calls: mpsc::Sender<BackgroundCall>,
    slack: Option<Slack>,
    is_agent: bool,
}

enum BackgroundCall {
    Post(Box<Report>),
    TimeRegistration { node: Arc<Node>, groups: Vec<Name> },
}

impl Announcer {
    pub(crate) fn new(clients: Clients, slack: Option<Slack>, metrics: Arc<Metrics>) -> Self {
        let ((background_calls, queue), is_agent) =
            (mpsc::channel(MAX_BACKGROUND_CALLS), clients.is_agent());
        tokio::spawn(make_background_calls(queue, clients, metrics.clone()));
        Self { last: LastDecisions::default(), metrics, background_calls, slack, is_agent }
    }

    pub(crate) fn post(&self, report: Report) {
        let _ = self.background_calls.try_send(BackgroundCall::Post(report.into()));
    }

    /// Measures how long a new Node took to register. `engine` has not seen `object` yet.
    pub(crate) fn time_registration(&self, object: &Object, engine: &Engine) {
        let Object::Node(node) = object else { return };
        let known = engine.cluster().node(&node.name).map(|view| &view.node().provider_id);
        if !node.provider_id.is_empty() && known != Some(&node.provider_id) {
            let own = engine.machines().group_of(engine.config(), node);
            let groups = Vec::from_iter(own.map(|group| group.name.clone()));
            if !groups.is_empty() {
                let _ = self
                    .background_calls
                    .try_send(BackgroundCall::TimeRegistration { node: node.clone(), groups });
            }
        }
    }

    pub(crate) fn decided(&mut self, handled: &Handled, engine: &Engine) {
        let decisions = &handled.decisions;
        self.metrics.dashboard.count_decisions(decisions, handled.is_scan);
        let recorded: Vec<Recorded> = decisions.iter().map(Recorded::from).collect();
        self.last.note(&recorded);
        if !engine.config().dry_run {
            for report in note_reports(decisions, engine.cluster()) {
                self.post(report);
            }
        }
        for (position, (decision, record)) in decisions.iter().zip(&recorded).enumerate() {
            if record.is_timer() {
                continue;
            }
            if let (
                Action::Note(_),
                Reason::Notice { urgency: Urgency::Imminent, .. },
                Some(slack),
            ) = (&decision.action, &decision.reason, &self.slack)
            {
                slack.tell(record.why.clone());
            }
            let (group, daemon) =
                (record.group.as_deref(), decision.reason.daemon().map(|name| &**name));
            let (action, reason, node) = (&*record.action, &*record.reason, record.node.as_deref());
            self.metrics.decisions.with_label_values(&[group.unwrap_or(""), action, reason]).inc();
            let is_repeat = handled.repeated_holds.contains(&position);
            if decision.reason.is_disagreement() {
                tracing::warn!(group, node, action, reason, "disagreement: {}", record.why);
            } else if is_repeat || decision.action.is_upkeep() {
                tracing::debug!(group, daemon, node, action, reason, "{record}");
            } else if matches!(
                decision.reason,
                Reason::Unschedulable { .. }
                    | Reason::GroupBackedOff { .. }
                    | Reason::VolumeStuck { .. }
            ) {
                tracing::warn!(group, action, reason, "{record}");
            } else if matches!(&decision.reason, Reason::Rollout { step, .. } if step.is_warning())
            {
                tracing::warn!(daemon, node, action, reason, "{record}");
            } else {
                tracing::info!(group, daemon, node, action, reason, "{record}");
            }
        }
    }

    pub(crate) fn ended(&self, request: &Decision, ending: &Outcome) {
        let record = Recorded::from(request);
        let summary = record.summary();
        let (outcome, message) = match ending {
            Outcome::Unknown(cause) => {
                ("unknown", format!("{summary} may or may not have happened: {cause}"))
            }
            Outcome::Failed(cause) | Outcome::Deferred(cause) => {
                ("failed", format!("{summary} did not happen: {cause}"))
            }
            _ => ("done", record.to_string()),
        };
        let is_done = *ending == Outcome::Done;
        let action = request.action.code();
        let group = record.group.as_deref();
        let node = record.node.as_deref();
        self.metrics.actions.with_label_values(&[group.unwrap_or(""), action, outcome]).inc();
        self.metrics.dashboard.count_end(request, is_done);
        match ending {
            Outcome::Done if request.action.cloud_group().is_some() => {
                tracing::info!(group, node, action, outcome, "{summary} is done")
            }
            Outcome::Done => tracing::debug!(group, node, action, outcome, "{summary} is done"),
            // A status that has lost a race is written again.
            Outcome::Deferred(_) if request.action.is_upkeep() => {
                tracing::debug!(action, outcome, "{message}")
            }
            _ => {
                let daemon = request.reason.daemon().map(|name| &**name);
                tracing::warn!(group, daemon, node, action, outcome, "{message}")
            }
        }
        if let Some(report) = report(request, self.is_agent, message, !is_done) {
            self.post(report);
        }
    }
}

async fn make_background_calls(
    mut queue: mpsc::Receiver<BackgroundCall>,
    clients: Clients,
    metrics: Arc<Metrics>,
) {
    while let Some(call) = queue.recv().await {
        match (call, &clients.role) {
            (BackgroundCall::Post(report), _) => {
                if let Err(fault) = clients.api.post_event(&report).await {
                    tracing::warn!("an Event was not posted: {fault}");
                }
            }
            (BackgroundCall::TimeRegistration { node, groups }, Role::Controller { cloud, .. }) => {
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
            (BackgroundCall::TimeRegistration { .. }, Role::Agent { .. }) => {}
        }
    }
}
