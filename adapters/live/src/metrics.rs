//! Ebbtide's own metrics. `docs/metrics.md` lists them all.

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder,
};

use crate::dashboard::Dashboard;
use crate::host::Host;

pub(crate) struct Metrics {
    registry: Registry,
    pub dashboard: Dashboard,
    pub decisions: IntCounterVec,
    pub actions: IntCounterVec,
    pub events: IntCounter,
    pub event_lag: Histogram,
    pub journal_bytes: IntGauge,
    pub journal_failing: IntGauge,
    pub config_invalid: IntGauge,
    pub cloud_failing: IntGauge,
    pub leader: IntGauge,
    view_complete: IntGauge,
    removals_paused: IntGauge,
    actions_under_way: IntGauge,
}

pub(crate) fn registered<T: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<T>,
) -> prometheus::Result<T> {
    let metric = metric?;
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let options = |name: &str, help: &str| Opts::new(name, help).namespace("ebbtide");
        let gauge = |name, help| registered(&registry, IntGauge::with_opts(options(name, help)));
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
            dashboard: Dashboard::new(&registry)?,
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
            journal_bytes: gauge("journal_bytes", "The size of the journal's segments")?,
            journal_failing: gauge("journal_failing", "1 while the journal cannot be written")?,
            config_invalid: gauge(
                "config_invalid",
                "1 while the config file is invalid, and an older one is in force",
            )?,
            cloud_failing: gauge("cloud_failing", "1 while the cloud groups cannot be read")?,
            leader: gauge("leader", "1 if this process acts, 0 for a standby or a dry run")?,
            view_complete: gauge("view_complete", "1 while every watch is up to date")?,
            removals_paused: gauge("removals_paused", "1 while pause_removals is set")?,
            actions_under_way: gauge("actions_under_way", "Actions that are queued or running")?,
            registry,
        })
    }

    /// Sets the gauges that are worked out only for a scrape.
    pub(crate) fn refresh(&self, host: &Host) {
        self.view_complete.set(host.view.is_complete().into());
        self.removals_paused.set(host.engine.config().pause_removals.into());
        self.actions_under_way.set(host.actions.under_way() as i64);
        // Half of the first list would show as a collapse of the cluster.
        if host.view.has_been_complete() {
            self.dashboard.show_groups(&host.engine, host.clock.now().instant);
        }
    }

    pub(crate) fn text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
