//! The page's tables of cost: by group, by instance type and by capacity type.

use std::collections::BTreeMap;

use ebbtide_engine::Config;
use ebbtide_engine::model::{Name, Offering};
use ebbtide_simulator::{Report, Share};
use serde::Serialize;

use crate::page::{MAX_NAME_BYTES, cut};

const MAX_GROUPS: usize = 100;
const MAX_TYPES: usize = 12;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Costs {
    groups: Vec<Row>,
    instance_types: Vec<Row>,
    capacity_types: Vec<Row>,
}

#[derive(Debug, Default, Serialize)]
struct Row {
    name: String,
    node_hours: f64,
    cost: f64,
}

fn add(rows: &mut Vec<Row>, name: &str, node_hours: f64, cost: f64) {
    let name = cut(name, MAX_NAME_BYTES);
    match rows.iter_mut().find(|row| row.name == name) {
        Some(row) => {
            row.node_hours += node_hours;
            row.cost += cost;
        }
        None => rows.push(Row { name, node_hours, cost }),
    }
}

/// The dearest first. The rows beyond `most` become one.
fn shorten(rows: &mut Vec<Row>, most: usize) {
    rows.sort_by(|a, b| b.cost.total_cmp(&a.cost).then(b.node_hours.total_cmp(&a.node_hours)));
    if rows.len() > most {
        let rest = rows.split_off(most - 1);
        for row in &rest {
            add(rows, &format!("({} more)", rest.len()), row.node_hours, row.cost);
        }
    }
}

impl Costs {
    pub(crate) fn of(report: &Report) -> Self {
        let rows = |shares: &BTreeMap<Name, Share>| {
            let mut rows = Vec::new();
            shares.iter().for_each(|(name, own)| add(&mut rows, name, own.node_hours, own.cost));
            rows
        };
        let mut costs = Self {
            groups: Vec::new(),
            instance_types: rows(&report.total.instance_types),
            capacity_types: rows(&report.total.capacity_types),
        };
        for (name, group) in &report.groups {
            costs.add_group(name, group.node_hours, group.cost);
        }
        costs
    }

    pub(crate) fn add_group(&mut self, name: &str, node_hours: f64, cost: f64) {
        add(&mut self.groups, name, node_hours, cost);
    }

    /// Returns what those hours cost at the catalogue's price.
    pub(crate) fn add_offering(
        &mut self,
        config: &Config,
        offering: &Offering,
        node_hours: f64,
    ) -> f64 {
        let listed = config.catalog_types.get(&offering.instance_type);
        let cost = listed.map_or(0.0, |own| own.price_as(offering.capacity_type).0 as f64 / 1e6)
            * node_hours;
        add(&mut self.instance_types, &offering.instance_type, node_hours, cost);
        add(&mut self.capacity_types, offering.capacity_type.code(), node_hours, cost);
        cost
    }

    pub(crate) fn shortened(mut self) -> Self {
        shorten(&mut self.groups, MAX_GROUPS);
        shorten(&mut self.instance_types, MAX_TYPES);
        shorten(&mut self.capacity_types, MAX_TYPES);
        self
    }
}
