//! ExtendedDaemonSet's metrics, by its names and labels. They are worked out for each scrape.

use std::collections::BTreeMap;

use ebbtide_engine::Engine;
use ebbtide_engine::model::{Condition, Meta, PodCounts};
use prometheus::{Gauge, Opts, Registry, TextEncoder};

/// Each series is a gauge of its own, since the labels of `*_labels` differ from object to object.
#[derive(Default)]
struct Page(Vec<prometheus::proto::MetricFamily>);

impl Page {
    fn add(&mut self, name: &str, labels: impl IntoIterator<Item = (String, String)>, value: f64) {
        let options = Opts::new(name, "As ExtendedDaemonSet's metric of this name");
        let (gauge, registry) =
            (Gauge::with_opts(options.const_labels(labels.into_iter().collect())), Registry::new());
        let Ok(gauge) = gauge else { return };
        gauge.set(value);
        let _ = registry.register(Box::new(gauge));
        for mut family in registry.gather() {
            match self.0.iter_mut().find(|known| known.name() == name) {
                Some(known) => known.mut_metric().extend(family.take_metric()),
                None => self.0.push(family),
            }
        }
    }

    fn add_for(&mut self, meta: &Meta, name: &str, more: &[(&str, &str)], value: impl Into<f64>) {
        let own = [("namespace", &*meta.namespace), ("name", &meta.name)];
        let labels =
            more.iter().chain(&own).map(|(key, value)| ((*key).to_owned(), (*value).to_owned()));
        self.add(name, labels, value.into());
    }

    fn add_common(
        &mut self,
        prefix: &str,
        meta: &Meta,
        counts: PodCounts,
        of_current: &[(&str, &str)],
    ) {
        let created = meta.created.map_or(0.0, |time| time.millis() as f64 / 1000.0);
        self.add_for(meta, &format!("{prefix}_created"), &[], created);
        let labels: BTreeMap<String, &str> =
            meta.labels.iter().map(|(key, value)| (label_name(key), &**value)).collect();
        let labels = Vec::from_iter(labels.iter().map(|(key, value)| (&**key, *value)));
        self.add_for(meta, &format!("{prefix}_labels"), &labels, 1);
        for (name, more, count) in [
            ("desired", &[][..], counts.desired),
            ("current", of_current, counts.current),
            ("ready", &[], counts.ready),
            ("available", &[], counts.ready),
            ("ignored_unresponsive_nodes", &[], counts.stuck),
        ] {
            self.add_for(meta, &format!("{prefix}_status_{name}"), more, count);
        }
    }

    fn finish(mut self, is_leader: bool) -> String {
        self.add(
            "eds_controller_leader",
            [("leader".to_owned(), is_leader.to_string())],
            is_leader.into(),
        );
        TextEncoder::new().encode_to_string(&self.0).unwrap_or_default()
    }
}

/// Prometheus allows few characters in a label's name, and no digit first.
fn label_name(key: &str) -> String {
    let lead = key.starts_with(|c: char| c.is_ascii_digit()).then_some('_');
    lead.into_iter()
        .chain(key.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }))
        .collect()
}

/// The objects' series, for `/ksmetrics`. A standby has no engine.
pub(crate) fn of_objects(engine: Option<&Engine>, is_leader: bool) -> String {
    let (mut page, cluster) = (Page::default(), engine.map(Engine::cluster));
    for daemon in cluster.iter().flat_map(|cluster| cluster.daemons()) {
        let (meta, status) = (&daemon.meta, &daemon.status);
        page.add_common("eds", meta, status.counts, &[]);
        let canary = [("replicaset", status.canary.as_deref().unwrap_or(""))];
        let pause = status.conditions.holding(Condition::CANARY_PAUSED);
        let paused = [canary[0], ("paused_reason", pause.map_or("", |pause| &pause.reason))];
        for (name, more, value) in [
            ("uptodate", &[][..], status.up_to_date),
            ("canary_activated", &canary, status.canary.is_some().into()),
            ("canary_node_number", &[], status.canary_nodes.len() as u32),
            ("canary_paused", &paused, pause.is_some().into()),
            ("rolling_update_paused", &[], daemon.switches.paused.into()),
            ("rollout_frozen", &[], daemon.switches.frozen.into()),
        ] {
            page.add_for(meta, &format!("eds_status_{name}"), more, value);
        }
    }
    for revision in cluster.iter().flat_map(|cluster| cluster.revisions()) {
        let (meta, status) = (&revision.meta, &revision.status);
        page.add_common("ers", meta, status.counts, &[("status", &status.role)]);
        let has_failed = status.conditions.holding(Condition::CANARY_FAILED).is_some();
        page.add_for(meta, "ers_status_canary_failed", &[], has_failed);
    }
    page.finish(is_leader)
}

/// The controller's own series, for `/metrics`.
pub(crate) fn of_controller(engine: &Engine, is_leader: bool) -> String {
    let mut page = Page::default();
    for daemon in engine.cluster().daemons() {
        let is_stuck = engine.stuck_rollouts().any(|key| *key == daemon.meta.key());
        let mut revisions = engine.cluster().revisions_of(daemon);
        if let Some(active) =
            revisions.find(|revision| daemon.status.active.as_ref() == Some(&revision.meta.name))
        {
            page.add_for(&active.meta, "ers_rolling_update_stuck", &[], is_stuck);
        }
    }
    page.finish(is_leader)
}
