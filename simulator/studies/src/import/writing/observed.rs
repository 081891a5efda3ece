//! What really happened, for `backtest`.

use std::ops::Range;

use ebbtide_engine::Span;
use ebbtide_engine::model::{Offering, Price};
use ebbtide_formats::input::Value;
use ebbtide_simulator::Waits;

use super::machines::USUAL_BOOT_MS;
use super::{Writer, map};
use crate::import::evidence::{Evidence, overlap};
use crate::import::pools::Pool;

const HOUR_MS: f64 = 3_600_000.0;

impl Writer<'_> {
    pub(super) fn observed(&mut self, waits: Vec<i64>) -> Value {
        let cost = self.observed_cost();
        let Evidence { nodes, clouds, watched, .. } = &self.evidence;
        let within = |lifetimes: &mut dyn Iterator<Item = &Range<i64>>| {
            lifetimes.map(|lifetime| overlap(lifetime, &self.window) as f64).sum::<f64>()
        };
        let joined = within(&mut nodes.iter().filter_map(|seen| seen.lifetime.as_ref()));
        let launching = within(&mut clouds.values().flat_map(|cloud| &cloud.launches));
        // Only a journal knows when a machine was launched.
        let key = if clouds.is_empty() { "joined_node_hours" } else { "node_hours" };
        let hours = (watched.is_some() && joined > 0.0)
            .then(|| ((joined + launching) / HOUR_MS * 1000.0).round() / 1000.0);
        let waits = (!waits.is_empty())
            .then(|| Waits::of(waits.into_iter().map(Span::from_millis).collect()));
        let waits = waits.iter().flat_map(|all| {
            [("mean", all.mean), ("p50", all.p50), ("p95", all.p95), ("max", all.max)]
        });
        map([
            (key, hours.into()),
            ("cost", hours.and(cost).into()),
            (
                "wait_seconds",
                map(waits.map(|(key, seconds)| (key, ((seconds * 1000.0).round() / 1000.0).into()))),
            ),
        ])
    }

    /// At the scenario's own prices. `None` if the source has no nodes over time, or one has no price.
    fn observed_cost(&mut self) -> Option<f64> {
        self.evidence.watched.as_ref()?;
        let pools = std::mem::take(&mut self.pools);
        let cost: Option<f64> = pools.iter().map(|pool| self.cost_of(pool)).sum();
        self.pools = pools;
        self.evidence.remarks.leave_out(
            "the real cost, as some nodes have no known instance type",
            cost.is_none().into(),
        );
        cost.map(|cost| (cost / 1e6 / HOUR_MS * 1000.0).round() / 1000.0)
    }

    /// In millionths an hour × milliseconds.
    fn cost_of(&mut self, pool: &Pool) -> Option<f64> {
        let of_one_shape = self.price_of_one_shape(pool);
        let mut cost = 0.0;
        let mut prices_of_new_nodes = Vec::new();
        for seen in pool.nodes.iter().map(|&at| &self.evidence.nodes[at]) {
            let Some(lifetime) =
                seen.lifetime.as_ref().filter(|own| overlap(own, &self.window) > 0)
            else {
                continue;
            };
            let Price(price) = of_one_shape.or_else(|| {
                let offering = Offering::of(&seen.node.labels)?;
                Some(
                    self.types
                        .catalog
                        .get(&offering.instance_type)?
                        .price_as(offering.capacity_type),
                )
            })?;
            cost += price as f64 * overlap(lifetime, &self.window) as f64;
            prices_of_new_nodes
                .extend((!self.is_there_at_the_start(lifetime)).then_some(price as f64));
        }
        let launches = prices_of_new_nodes.len().max(1) as f64;
        let booting = match self.evidence.clouds.get(&pool.name) {
            Some(cloud) => cloud.launches.iter().map(|own| overlap(own, &self.window) as f64).sum(),
            None if prices_of_new_nodes.is_empty() || !pool.scales() => 0.0,
            None => {
                self.evidence.remarks.guess("the real cost has 2m of booting for each new node, which the source does not show");
                launches * USUAL_BOOT_MS as f64
            }
        };
        let mean_price = of_one_shape
            .map_or(prices_of_new_nodes.iter().sum::<f64>() / launches, |own| own.0 as f64);
        Some(cost + booting * mean_price)
    }
}
