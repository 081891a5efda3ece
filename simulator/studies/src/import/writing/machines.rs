//! Writes each pool as an entry of `machines`.

use ebbtide_engine::GroupConfig;
use ebbtide_engine::model::{INSTANCE_TYPE_LABEL, Labels, Name, NodeTemplate, Price, ZONE_LABEL};
use ebbtide_formats::input::Value;

use super::manifest::labels;
use super::pods::{amounts, taint};
use super::start::Start;
use super::{Writer, duration, list, map, text};
use crate::import::evidence::{AMPLE_NODES, percentile};
use crate::import::pools::{Pool, is_zone_label};

pub(super) const USUAL_BOOT_MS: i64 = 120_000;

/// The keys that say what a machine's nodes are like.
fn describe(template: &NodeTemplate) -> [(&'static str, Value); 4] {
    let pods = (template.max_pods != 110).then_some(template.max_pods);
    [
        ("allocatable", map(amounts(&template.allocatable).chain([("pods", pods.into())]))),
        ("labels", labels(&template.labels)),
        ("taints", list(template.taints.iter().map(taint))),
        (
            "volume_limits",
            map(template
                .drivers
                .iter()
                .map(|(driver, limit)| (&**driver, Value::from(limit.unwrap_or(i32::MAX as u32))))),
        ),
    ]
}

impl Writer<'_> {
    /// The wanted labels that are the same on every new node.
    pub(super) fn lasting_labels(&self, all: &Labels) -> Labels {
        let mut labels = self.wanted.of_nodes.among(all);
        for (key, _) in all.iter().filter(|(key, _)| is_zone_label(key)) {
            labels.remove(key);
        }
        labels
    }

    pub(super) fn machines(&mut self, start: &Start) -> Value {
        let pools = std::mem::take(&mut self.pools);
        let entries = pools.iter().enumerate();
        let entries = map(entries.map(|(at, pool)| (&*pool.name, self.machine(pool, at, start))));
        self.pools = pools;
        entries
    }

    fn machine(&mut self, pool: &Pool, at: usize, start: &Start) -> Value {
        let described = self.evidence.clouds.get(&pool.name).map(|cloud| cloud.described.clone());
        let described = described.unwrap_or_default();
        let mut machine = pool.machine.clone();
        machine.labels = self.lasting_labels(&pool.machine.labels);
        // The simulator gives each zone label that a machine has the value of its zone.
        for (key, value) in pool.machine.labels.iter() {
            if is_zone_label(key) && key != ZONE_LABEL {
                machine.labels.set(key.clone(), value.clone());
            }
        }
        match pool.scales() {
            true => machine.labels.remove(&pool.label.0),
            false => machine.labels.set(pool.label.0.clone(), pool.label.1.clone()),
        }
        for (name, _) in pool.types.iter().flat_map(|own| own.allocatable.iter()) {
            machine.allocatable.set(name, 0);
        }
        let price = self.price_of_one_shape(pool);
        let initial = start.unnamed_nodes[at];
        let running = initial + start.nodes.iter().filter(|starting| starting.pool == at).count();
        let lacks_limits = pool.groups.iter().any(|group| group.limits.is_none());
        let max_size = (described.max > 0)
            .then_some(described.max)
            .filter(|&max| lacks_limits || max < AMPLE_NODES);
        let max_size = max_size
            .or(lacks_limits.then_some(AMPLE_NODES))
            .map(|max| max.clamp(running.min(100_000) as u32, 100_000));
        let entries = [
            ("initial", Some(initial).filter(|&count| count > 0).into()),
            ("min_size", Some(described.min).filter(|&min| min > 0).into()),
            ("max_size", max_size.into()),
            ("boot_time", if pool.scales() { self.boot_time(pool) } else { Value::Null }),
            ("price_per_hour", price.map(|own| own.0 as f64 / 1e6).into()),
            (
                "initial_type",
                self.usual_type(pool)
                    .filter(|_| initial > 0 || described.min > 0)
                    .as_ref()
                    .map(text)
                    .into(),
            ),
            ("zones", list(pool.zones.iter().map(text))),
        ];
        // An entry without `taints` would inherit those of its newest node.
        let may_inherit_taints = start.nodes.iter().any(|starting| {
            pool.has_label_of(&starting.node) && !starting.node.template().taints.is_empty()
        });
        let described = describe(&machine).map(|(key, value)| match value {
            Value::Null if key == "taints" && may_inherit_taints => (key, Value::List(Vec::new())),
            value => (key, value),
        });
        map(entries.into_iter().chain(described))
    }

    /// `None` if the pool has instance types.
    pub(super) fn price_of_one_shape(&mut self, pool: &Pool) -> Option<Price> {
        let configured =
            pool.groups.iter().find_map(GroupConfig::packing).and_then(|own| own.price);
        let stated = configured.or_else(|| self.evidence.clouds.get(&pool.name)?.described.price);
        if pool.has_instance_types() || stated.is_some() {
            return stated.filter(|_| !pool.has_instance_types());
        }
        let listed = pool
            .machine
            .labels
            .get(INSTANCE_TYPE_LABEL)
            .and_then(|name| self.types.catalog.get(name));
        self.evidence.remarks.guess(match listed {
            Some(_) => {
                "`price_per_hour` is the catalogue's on-demand price of the group's instance type"
            }
            None => "`price_per_hour` is 1, so that cost is node-hours",
        });
        Some(listed.map_or(Price(1_000_000), |own| own.price))
    }

    /// The type that most of the pool's nodes have, if it has instance types.
    fn usual_type(&self, pool: &Pool) -> Option<Name> {
        let has = |name: &Name, at: usize| {
            self.evidence.nodes[at].node.labels.get(INSTANCE_TYPE_LABEL) == Some(name)
        };
        let names = pool.types.iter().map(|own| &own.name);
        names.max_by_key(|name| pool.nodes.iter().filter(|&&at| has(name, at)).count()).cloned()
    }

    fn boot_time(&mut self, pool: &Pool) -> Value {
        let times = self.evidence.clouds.get(&pool.name).map_or(&[][..], |cloud| &cloud.boot_times);
        let in_seconds =
            |percent| percentile(times, percent).map(|millis| (millis + 500) / 1000 * 1000);
        match in_seconds(50).zip(in_seconds(95)) {
            Some((median, slow)) if median == slow || median == 0 => duration(median),
            Some((median, slow)) => {
                map([("lognormal", map([("median", duration(median)), ("p95", duration(slow))]))])
            }
            None => {
                self.evidence.remarks.guess("`boot_time` is 2m where no boot was seen");
                duration(USUAL_BOOT_MS)
            }
        }
    }
}
