//! The metrics of groups with instance types.

use ebbtide_engine::{GroupFigures, GroupStatus, OfferingFigures};
use prometheus::{GaugeVec, Opts, Registry};

use crate::dashboard::registered;

type Gauge = (&'static str, &'static str, fn(&OfferingFigures) -> f64);

const LABELS: [&str; 4] = ["node_group", "instance_type", "zone", "capacity_type"];
const GAUGES: [Gauge; 3] = [
    ("offering_nodes", "Machines, launching ones included", |own| own.nodes.into()),
    ("offering_cost_per_hour", "What those machines cost at the catalogue's prices", |own| {
        own.price.0 as f64 / 1e6 * f64::from(own.nodes)
    }),
    ("offering_backed_off", "1 while the offering is not launched", |own| own.is_backed_off.into()),
];

pub(crate) struct OfferingMetrics(Vec<GaugeVec>);

impl OfferingMetrics {
    pub(crate) fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauges = GAUGES.iter().map(|&(name, help, _)| {
            registered(registry, GaugeVec::new(Opts::new(name, help).namespace("ebbtide"), &LABELS))
        });
        gauges.collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn show(&self, groups: &[(GroupStatus, GroupFigures)]) {
        self.0.iter().for_each(GaugeVec::reset);
        for (group, figures) in groups {
            for own in &figures.offerings {
                let offering = &own.offering;
                let zone = offering.zone.as_deref().unwrap_or_default();
                let labels =
                    [&group.name, &*offering.instance_type, zone, offering.capacity_type.code()];
                for (gauge, (_, _, value)) in self.0.iter().zip(GAUGES) {
                    gauge.with_label_values(&labels).set(value(own));
                }
            }
        }
    }
}
