//! Ebbtide's own metrics. `docs/reference/metrics.md` lists them all.

use std::sync::atomic::{AtomicBool, Ordering};

use prometheus::{
    Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, TextEncoder,
};

use crate::dashboard::{Dashboard, registered};
use crate::offering_metrics::OfferingMetrics;
use crate::snapshot::Snapshot;

pub(crate) struct Metrics {
    registry: Registry,
    pub dashboard: Dashboard,
    offerings: OfferingMetrics,
    pub decisions: IntCounterVec,
    pub actions: IntCounterVec,
    pub events: IntCounter,
    pub event_lag: Histogram,
    pub longest_event: Gauge,
    pub journal_bytes: IntGauge,
    journal_failing: IntGauge,
    is_journal_unwritable: AtomicBool,
    journals_set_aside: IntGauge,
    pub journal_losses: IntCounter,
    pub config_invalid: IntGauge,
    pub cloud_failing: IntGauge,
    pub launch_record_failing: IntGauge,
    pub leader: IntGauge,
    view_complete: IntGauge,
    removals_paused: IntGauge,
    actions_under_way: IntGauge,
    pub source_failing: IntGaugeVec,
    notices: IntGaugeVec,
    removals_under_way: IntGaugeVec,
    removal_results: IntCounterVec,
    foreign_machines: IntGaugeVec,
    failed_launches_kept: IntGaugeVec,
}

impl Metrics {
    pub(crate) fn new(is_agent: bool) -> prometheus::Result<Self> {
        let registry = Registry::new();
        // An agent's zeros would dilute the controller's series.
        let of_controller = if is_agent { Registry::new() } else { registry.clone() };
        let options = |name: &str, help: &str| Opts::new(name, help).namespace("ebbtide");
        let gauge = |name, help| registered(&registry, IntGauge::with_opts(options(name, help)));
        let controller_gauge =
            |name, help| registered(&of_controller, IntGauge::with_opts(options(name, help)));
        let gauges = |name, help, labels| {
            registered(&registry, IntGaugeVec::new(options(name, help), labels))
        };
        let results = options("removal_results_total", "Removals and drains that have ended");
        let counters = |name, help, last_label| {
            registered(
                &registry,
                IntCounterVec::new(options(name, help), &["node_group", "action", last_label]),
            )
        };
        let lag = options(
            "event_lag_seconds",
            "From a watch's message to the engine's having handled it",
        );
        let lag = HistogramOpts::from(lag).buckets(prometheus::exponential_buckets(0.001, 4.0, 8)?);
        Ok(Self {
            dashboard: Dashboard::new(&of_controller)?,
            offerings: OfferingMetrics::new(&of_controller)?,
            source_failing: gauges(
                "notice_source_failing",
                "1 while a source's notices are unknown",
                &["source"][..],
            )?,
            notices: gauges("notices", "Notices that are written on Nodes", &["kind", "urgency"])?,
            removals_under_way: gauges(
                "removals_under_way",
                "Removals under way",
                &["node_group", "kind"],
            )?,
            foreign_machines: gauges(
                "foreign_machines",
                "Machines with no Node that Ebbtide is not known to have launched",
                &["node_group"],
            )?,
            failed_launches_kept: gauges(
                "failed_launches_kept",
                "Launched machines that never joined, and are not being terminated",
                &["node_group"],
            )?,
            removal_results: registered(
                &registry,
                IntCounterVec::new(results, &["node_group", "result"]),
            )?,
            decisions: counters("decisions_total", "Decisions, holds included", "reason")?,
            actions: counters("actions_total", "Actions that have ended", "outcome")?,
            events: registered(
                &registry,
                IntCounter::with_opts(options(
                    "events_total",
                    "Events that the engine has handled",
                )),
            )?,
            event_lag: registered(&registry, Histogram::with_opts(lag))?,
            longest_event: registered(
                &registry,
                Gauge::with_opts(options(
                    "longest_event_seconds",
                    "The longest that one event has held the loop",
                )),
            )?,
            journal_bytes: gauge("journal_bytes", "The size of the journal's segments")?,
            journal_failing: gauge(
                "journal_failing",
                "1 while the journal cannot be written, or a damaged one lies set aside",
            )?,
            is_journal_unwritable: AtomicBool::new(false),
            journals_set_aside: gauge(
                "journals_set_aside",
                "Damaged journals that lie in the journal's folder",
            )?,
            journal_losses: registered(
                &registry,
                IntCounter::with_opts(options(
                    "journal_losses_total",
                    "Times that the journal's files were deleted or cut while in use",
                )),
            )?,
            config_invalid: controller_gauge(
                "config_invalid",
                "1 while the config file is invalid, and an older one is in force",
            )?,
            cloud_failing: controller_gauge(
                "cloud_failing",
                "1 while a cloud group does not exist, cannot be read or cannot be scaled",
            )?,
            launch_record_failing: controller_gauge(
                "launch_record_failing",
                "1 while the ConfigMap of launched machines cannot be read or written",
            )?,
            leader: controller_gauge(
                "leader",
                "1 if this process acts, 0 for a standby or a dry run",
            )?,
            view_complete: gauge("view_complete", "1 while every watch is up to date")?,
            removals_paused: controller_gauge("removals_paused", "1 while pause_removals is set")?,
            actions_under_way: gauge("actions_under_way", "Actions that are queued or running")?,
            registry,
        })
    }

    pub(crate) fn set_journal_unwritable(&self, is_unwritable: bool) {
        self.is_journal_unwritable.store(is_unwritable, Ordering::Relaxed);
        self.journal_failing.set((is_unwritable || self.journals_set_aside.get() > 0).into());
    }

    pub(crate) fn set_journals_set_aside(&self, count: usize) {
        self.journals_set_aside.set(count as i64);
        self.set_journal_unwritable(self.is_journal_unwritable.load(Ordering::Relaxed));
    }

    /// Sets the gauges that are worked out only for a scrape.
    pub(crate) fn refresh(&self, state: &Snapshot<'_>) {
        self.view_complete.set(state.host.is_view_complete().into());
        self.removals_paused.set(state.host.engine().config().pause_removals.into());
        self.actions_under_way.set(state.actions_under_way as i64);
        // Half of the first list would show as a collapse of the cluster.
        if state.host.has_view_been_complete() {
            let engine = state.host.engine();
            let groups =
                Vec::from_iter(engine.groups().into_iter().zip(engine.figures(state.now.instant)));
            self.dashboard.show_groups(&groups);
            self.offerings.show(&groups);
            self.show_removals(state);
            self.show_unjoined(state);
        }
    }

    fn show_unjoined(&self, state: &Snapshot<'_>) {
        self.foreign_machines.reset();
        self.failed_launches_kept.reset();
        for group in state.host.engine().unjoined_machines(state.now.instant) {
            let labels = [&*group.name];
            self.foreign_machines.with_label_values(&labels).set(group.foreign.into());
            self.failed_launches_kept.with_label_values(&labels).set(group.failed_and_kept.into());
        }
    }

    fn show_removals(&self, state: &Snapshot<'_>) {
        let removals = state.host.engine().removals(state.now.instant);
        self.removals_under_way.reset();
        for removal in &removals.underway {
            let kind = if removal.stage.is_some() { "drain" } else { "empty" };
            self.removals_under_way
                .with_label_values(&[removal.group.as_deref().unwrap_or(""), kind])
                .inc();
        }
        for (group, totals) in &removals.totals {
            for (verdict, total) in totals {
                let counter = self.removal_results.with_label_values(&[&**group, verdict.code()]);
                counter.inc_by(total.saturating_sub(counter.get()));
            }
        }
        self.notices.reset();
        for notice in
            state.host.engine().cluster().nodes().flat_map(|(_, view)| &view.node().notices)
        {
            self.notices.with_label_values(&[notice.kind.code(), notice.urgency.code()]).inc();
        }
    }

    /// What is wrong now, for whoever asks for a status or an explanation.
    pub(crate) fn alarms(&self, state: &Snapshot<'_>) -> Vec<String> {
        let sources = state.host.engine().config().agent.iter().flat_map(|agent| &agent.sources);
        let unknown =
            sources.filter(|source| self.source_failing.with_label_values(&[&***source]).get() > 0);
        let alarms = [
            (
                !state.host.is_view_complete(),
                "a watch is broken, so nothing is scaled and these figures may be old",
            ),
            (
                self.cloud_failing.get() > 0,
                "a cloud group cannot be read or scaled; the log says why",
            ),
            (
                self.launch_record_failing.get() > 0,
                "launches cannot be recorded, so a restart could leave a failed one running; the log says why",
            ),
            (
                state.host.engine().config().rollouts.enabled && !state.host.are_daemons_in_view(),
                "ExtendedDaemonSets cannot be watched, so none is rolled out; the log says why",
            ),
            (
                self.config_invalid.get() > 0,
                "the config file is invalid, and an older one is in force; the log says why",
            ),
            (
                self.config_invalid.get() > 0 && state.host.engine().config().pause_removals,
                "removals stay paused while the config file is invalid",
            ),
            (
                self.is_journal_unwritable.load(Ordering::Relaxed),
                "the journal cannot be written, so the history ends early",
            ),
            (
                self.journals_set_aside.get() > 0,
                "a damaged journal was set aside; delete `damaged-*` in the journal's folder to clear this alarm",
            ),
            (
                self.journal_losses.get() > 0,
                "files of the journal were deleted or cut while in use, so some history is lost",
            ),
        ];
        let raised =
            alarms.into_iter().filter(|(is_raised, _)| *is_raised).map(|(_, text)| text.to_owned());
        let unjoined = state.host.engine().unjoined_machines(state.now.instant);
        let unjoined = unjoined.iter().filter(|group| group.foreign + group.failed_and_kept > 0);
        raised
            .chain(unjoined.map(|group| {
                format!(
                    "machines of group {} have no Node and are left running: {} that Ebbtide launched, and {} others; check the kubeconfig's context, cloud_provider_group_name and how the machines boot",
                    group.name, group.failed_and_kept, group.foreign
                )
            }))
            .chain(
                unknown
                    .map(|source| format!("the notices of {source} are unknown; the log says why")),
            )
            .collect()
    }

    pub(crate) fn text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
