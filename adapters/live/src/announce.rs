//! Tells people what the engine does: in logs, Kubernetes Events, counters and Slack.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_engine::model::{Name, Node, Object, Urgency};
use ebbtide_engine::{Action, Decision, Engine, Event, Reason};
use ebbtide_journal::Recorded;
use ebbtide_journal::replay::LastDecisions;
use ebbtide_kube::Report;
use ebbtide_remote::{Effect, Fault};
use tokio::sync::mpsc;

use crate::hands::{Hands, Role};
use crate::metrics::Metrics;
use crate::reports::{note_report, report};
use crate::slack::Slack;

/// Errands are no part of scaling, so any beyond this many are dropped.
const MAX_ERRANDS: usize = 1000;

pub(crate) struct Announcer {
    pub last: LastDecisions,
    metrics: Arc<Metrics>,
    errands: mpsc::Sender<Errand>,
    slack: Option<Slack>,
    is_agent: bool,
    /// The groups' holds at the last scan, as group and reason.
    standing_holds: BTreeSet<(String, String)>,
}

enum Errand {
    Post(Box<Report>),
    TimeRegistration { node: Arc<Node>, groups: Vec<Name> },
}

impl Announcer {
    pub(crate) fn new(hands: Hands, slack: Option<Slack>, metrics: Arc<Metrics>) -> Self {
        let ((errands, queue), is_agent) = (mpsc::channel(MAX_ERRANDS), hands.is_agent());
        tokio::spawn(run_errands(queue, hands, metrics.clone()));
        let (last, standing_holds) = Default::default();
        Self { last, metrics, errands, slack, is_agent, standing_holds }
    }

    pub(crate) fn post(&self, report: Report) {
        let _ = self.errands.try_send(Errand::Post(report.into()));
    }

    /// `engine` has not taken the event in yet.
    pub(crate) fn before(&self, event: &Event, engine: &Engine) {
        let Event::Seen(Object::Node(node)) = event else { return };
        let known = engine.cluster().node(&node.name).map(|view| &view.node().provider_id);
        if !node.provider_id.is_empty() && known != Some(&node.provider_id) {
            let own = engine.machines().group_of(engine.config(), node);
            let groups = Vec::from_iter(own.map(|group| group.name.clone()));
            if !groups.is_empty() {
                let _ =
                    self.errands.try_send(Errand::TimeRegistration { node: node.clone(), groups });
            }
        }
    }

    pub(crate) fn decided(&mut self, decisions: &[Decision], is_scan: bool, engine: &Engine) {
        self.metrics.dashboard.count_decisions(decisions, is_scan);
        let recorded: Vec<Recorded> = decisions.iter().map(Recorded::from).collect();
        self.last.note(&recorded);
        let earlier_holds =
            if is_scan { std::mem::take(&mut self.standing_holds) } else { BTreeSet::new() };
        for (decision, told) in decisions.iter().zip(&recorded).filter(|(_, told)| !told.is_timer())
        {
            if let (
                Action::Note(_),
                Reason::Notice { urgency: Urgency::Imminent, .. },
                Some(slack),
            ) = (&decision.action, &decision.reason, &self.slack)
            {
                slack.tell(told.why.clone());
            }
            if !engine.config().dry_run {
                note_report(decision, engine.cluster())
                    .into_iter()
                    .for_each(|report| self.post(report));
            }
            let (group, daemon) =
                (told.group.as_deref(), decision.reason.daemon().map(|name| &**name));
            let (action, reason, node) = (&*told.action, &*told.reason, told.node.as_deref());
            self.metrics.decisions.with_label_values(&[group.unwrap_or(""), action, reason]).inc();
            let hold = (group.unwrap_or("").to_owned(), reason.to_owned());
            let is_repeat = decision.action == Action::Hold(None) && daemon.is_none() && {
                self.standing_holds.insert(hold.clone());
                earlier_holds.contains(&hold)
            };
            if decision.reason.is_disagreement() {
                tracing::warn!(group, node, action, reason, "disagreement: {}", told.why);
            } else if is_repeat || decision.action.is_upkeep() {
                tracing::debug!(group, daemon, node, action, reason, "{told}");
            } else if matches!(
                decision.reason,
                Reason::Unserved { .. }
                    | Reason::GroupBackedOff { .. }
                    | Reason::VolumeStuck { .. }
            ) {
                tracing::warn!(group, action, reason, "{told}");
            } else if matches!(&decision.reason, Reason::Rollout { step, .. } if step.is_warning())
            {
                tracing::warn!(daemon, node, action, reason, "{told}");
            } else {
                tracing::info!(group, daemon, node, action, reason, "{told}");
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
        let (group, node) = (told.group.as_deref(), told.node.as_deref());
        let message = match (result, outcome) {
            (Ok(()), _) => told.to_string(),
            (Err(fault), "unknown") => {
                format!("{} may or may not have happened: {fault}", told.summary())
            }
            (Err(fault), _) => format!("{} did not happen: {fault}", told.summary()),
        };
        match result {
            Ok(()) if request.action.cloud_group().is_some() => {
                tracing::info!(group, node, action, outcome, "{} is done", told.summary())
            }
            Ok(()) => tracing::debug!(group, node, action, outcome, "{} is done", told.summary()),
            // A status that has lost a race is written again.
            Err(fault) if request.action.is_upkeep() && fault.effect == Effect::Deferred => {
                tracing::debug!(action, outcome, "{message}")
            }
            Err(_) => {
                let daemon = request.reason.daemon().map(|name| &**name);
                tracing::warn!(group, daemon, node, action, outcome, "{message}")
            }
        }
        report(request, self.is_agent, message, result.is_err())
            .into_iter()
            .for_each(|report| self.post(report));
    }
}

async fn run_errands(mut queue: mpsc::Receiver<Errand>, hands: Hands, metrics: Arc<Metrics>) {
    while let Some(errand) = queue.recv().await {
        match (errand, &hands.role) {
            (Errand::Post(report), _) => {
                if let Err(fault) = hands.api.post_event(&report).await {
                    tracing::warn!("an Event was not posted: {fault}");
                }
            }
            (Errand::TimeRegistration { node, groups }, Role::Controller { cloud, .. }) => {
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
            (Errand::TimeRegistration { .. }, Role::Agent { .. }) => {}
        }
    }
}
